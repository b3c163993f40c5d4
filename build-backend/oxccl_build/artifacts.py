"""The three files that cargo makes for the wheel."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

PACKAGES = ("oxccl-cli", "oxccl-c", "oxccl-python")
FILES = ("oxccl", "liboxccl.so", "lib_native.so")


class Artifacts(NamedTuple):
    program: Path
    library: Path
    module: Path


def build() -> Artifacts:
    """In one run of cargo, so that the three share one build of the crates beneath them."""
    if sys.platform != "linux":
        sys.exit("oxccl runs on Linux only")
    if not shutil.which("cargo"):
        sys.exit("oxccl: building from source needs Rust and a C linker, and there is no `cargo` on the path")
    command = ["cargo", "build", "--locked", "--release", "--message-format=json-render-diagnostics"]
    command += [f"--package={package}" for package in PACKAGES]
    # The module must load into any Python, so it is not fitted to whichever is on the path.
    environment = os.environ | {"PYO3_NO_PYTHON": "1"}
    cargo = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
    if cargo.returncode:
        sys.exit("oxccl: cargo failed, for the reason above")
    # Only cargo knows where its settings put them.
    messages = [json.loads(line) for line in cargo.stdout.splitlines() if line.startswith(b"{")]
    made = {Path(path).name: Path(path) for message in messages for path in message.get("filenames", ())}
    return Artifacts(*(made[name] for name in FILES))


def in_folder(folder: Path) -> Artifacts:
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        sys.exit(f"oxccl: there is no {' or '.join(missing)} in {folder}: run `cargo build --workspace` first")
    return Artifacts(*(folder / name for name in FILES))
