"""The wheel's platform tag, read from what its files ask of the loader, so that it cannot promise too much."""

import re
import struct
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_MACHINES = {62: "x86_64", 183: "aarch64"}
_SHT_DYNAMIC, _SHT_GNU_VERNEED, _DT_NEEDED = 6, 0x6FFFFFFE, 1
_OLDEST_GLIBC = 28
_ON_EVERY_MANYLINUX = re.compile(r"(lib(c|m|dl|rt|util|pthread|gcc_s)|ld-linux-(x86-64|aarch64))\.so\.\d")


class _Needs(NamedTuple):
    machine: str
    libraries: list[str]
    versions: list[str]


def platform_tag(files: Iterable[Path]) -> str:
    needs = [_needs(path) for path in files]
    machine = needs[0].machine
    libraries = [library for need in needs for library in need.libraries]
    glibc = [version for need in needs for version in need.versions if version.startswith("GLIBC_")]
    minors = [int(found[1]) for version in glibc if (found := re.match(r"GLIBC_2\.(\d+)", version))]
    if glibc and len(minors) == len(glibc) and all(map(_ON_EVERY_MANYLINUX.fullmatch, libraries)):
        return f"manylinux_2_{max(_OLDEST_GLIBC, *minors)}_{machine}"
    # This promises nothing beyond the system that built it.
    return f"linux_{machine}"


def _needs(path: Path) -> _Needs:
    data = path.read_bytes()
    machine = _MACHINES.get(int.from_bytes(data[18:20], "little"))
    if not data.startswith(b"\x7fELF\x02\x01") or not machine:
        sys.exit(f"oxccl: {path} is not built for Linux on x86-64 or AArch64")
    table, stride, count = struct.unpack_from("<Q10xHH", data, 40)
    sections = [struct.unpack_from("<4xI16xQQII", data, table + index * stride) for index in range(count)]

    def text(section: int, offset: int) -> str:
        start = sections[section][1] + offset
        return data[start : data.index(0, start)].decode()

    needs = _Needs(machine, [], [])
    for kind, start, size, strings, entries in sections:
        if kind == _SHT_DYNAMIC:
            tags = struct.iter_unpack("<qQ", data[start : start + size])
            needs.libraries.extend(text(strings, value) for tag, value in tags if tag == _DT_NEEDED)
        elif kind == _SHT_GNU_VERNEED:
            # A chain of libraries, each with a chain of versions.
            for _ in range(entries):
                versions, offset, to_next_library = struct.unpack_from("<2xH4xII", data, start)
                for _ in range(versions):
                    name, to_next_version = struct.unpack_from("<8xII", data, start + offset)
                    needs.versions.append(text(strings, name))
                    offset += to_next_version
                start += to_next_library
    return needs
