"""What pyproject.toml says of the package, in the forms that installers read."""

import sys
import tomllib
from pathlib import Path

PROJECT = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
VERSION = tomllib.loads(Path("Cargo.toml").read_text("utf-8"))["workspace"]["package"]["version"]
STEM = f"{PROJECT['name']}-{VERSION}"
DIST_INFO = f"{STEM}.dist-info"

_FIELDS = {
    "name": "Name",
    "description": "Summary",
    "requires-python": "Requires-Python",
    "license": "License-Expression",
    "license-files": "License-File",
    "classifiers": "Classifier",
    "dependencies": "Requires-Dist",
}


def core() -> bytes:
    if unknown := PROJECT.keys() - {*_FIELDS, "dynamic", "readme", "entry-points"}:
        sys.exit(f"oxccl: the build backend would drop {', '.join(sorted(unknown))} of pyproject.toml: add it there")
    lines = ["Metadata-Version: 2.4", f"Version: {VERSION}", "Description-Content-Type: text/markdown"]
    for key, field in _FIELDS.items():
        values = PROJECT[key]
        lines += [f"{field}: {value}" for value in (values if isinstance(values, list) else [values])]
    return "\n".join([*lines, "", Path(PROJECT["readme"]).read_text("utf-8")]).encode()


def files() -> dict[str, bytes]:
    """Those that do not depend on the build, by their names in the wheel."""
    entry_points: list[str] = []
    for group, entries in PROJECT["entry-points"].items():
        entry_points += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), ""]
    return {
        f"{DIST_INFO}/METADATA": core(),
        f"{DIST_INFO}/entry_points.txt": "\n".join(entry_points).encode(),
        **{f"{DIST_INFO}/licenses/{name}": Path(name).read_bytes() for name in PROJECT["license-files"]},
    }
