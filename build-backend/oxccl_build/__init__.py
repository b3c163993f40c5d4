"""The hooks through which pip and its kin build oxccl (PEP 517).

One setting, `from=FOLDER`, packs the build that is in that folder and does not run cargo.
"""

import sys
import tarfile
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import NoReturn

from . import artifacts, contents, elf, metadata, wheel

Settings = Mapping[str, str | list[str]] | None


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    # Other settings may be meant for other packages of the same `pip install`.
    folder = (config_settings or {}).get("from")
    if isinstance(folder, list):
        sys.exit("oxccl: the setting `from` takes one folder")
    built = artifacts.build() if folder is None else artifacts.in_folder(Path(folder))
    tag = f"cp311-abi3-{elf.platform_tag(built)}"
    # A debug build is large, and is packed after every change.
    compression = 6 if folder is None else 1
    return wheel.write(Path(wheel_directory), contents.of_wheel(built), tag, compression)


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings = None) -> str:
    for name, data in metadata.files().items():
        path = Path(metadata_directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return metadata.DIST_INFO


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    name = f"{metadata.STEM}.tar.gz"
    files = {path.as_posix(): (path.read_bytes(), path.stat()) for path in contents.of_sdist()}
    files["PKG-INFO"] = metadata.core(), Path("pyproject.toml").stat()
    with tarfile.open(Path(sdist_directory, name), "w:gz", format=tarfile.PAX_FORMAT) as archive:
        for path, (data, status) in files.items():
            entry = tarfile.TarInfo(f"{metadata.STEM}/{path}")
            entry.size, entry.mtime = len(data), int(status.st_mtime)
            entry.mode = 0o755 if status.st_mode & 0o100 else 0o644
            archive.addfile(entry, BytesIO(data))
    return name


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> NoReturn:
    sys.exit(
        "oxccl has no editable install, since its command looks for the C library in the installed package. "
        "After each change, run: cargo build --workspace && pip install -C from=target/debug ."
    )
