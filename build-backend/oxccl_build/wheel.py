"""The wheel's file format. The same files give the same bytes."""

import base64
import csv
import hashlib
import stat
from collections.abc import Mapping
from io import StringIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from . import metadata


def write(folder: Path, sources: Mapping[str, Path], tag: str, compression: int) -> str:
    """Returns the name that it has in `folder`."""
    files = {name: path.read_bytes() for name, path in sources.items()} | metadata.files()
    about = f"Wheel-Version: 1.0\nGenerator: oxccl_build\nRoot-Is-Purelib: false\nTag: {tag}\n"
    files[f"{metadata.DIST_INFO}/WHEEL"] = about.encode()
    record = f"{metadata.DIST_INFO}/RECORD"
    files[record] = _record(files, record)

    wheel = f"{metadata.STEM}-{tag}.whl"
    with ZipFile(folder / wheel, "w") as archive:
        for name, data in files.items():
            entry = ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | (0o755 if data.startswith(b"\x7fELF") else 0o644)) << 16
            archive.writestr(entry, data, ZIP_DEFLATED, compression)
    return wheel


def _record(files: Mapping[str, bytes], own_name: str) -> bytes:
    text = StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        rows.writerow([name, f"sha256={digest}", len(data)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()
