"""Where the wheel's command, C library and headers are.

For a shell or a build system: `python -m oxccl.paths include|lib|program`.
"""

import argparse
from importlib import metadata
from pathlib import Path

__all__ = ["include", "lib", "program"]

_PACKAGE = Path(__file__).resolve().parent


def include() -> Path:
    """The folder of `nccl.h`, `mccl.h`, `hccl.h` and `oxccl.h`."""
    return _PACKAGE / "include"


def lib() -> Path:
    """The folder of `liboxccl.so`. Link with `-loxccl`, and start the program with `oxccl exec`."""
    return _PACKAGE / "lib"


def program() -> Path:
    """The `oxccl` command that came with this package, whether or not it is on the path."""
    site = _PACKAGE.parent
    # `pip install --target` puts it here, and records another place.
    places = [site / "bin/oxccl"]
    for distribution in metadata.distributions(name="oxccl", path=[str(site)]):
        places += [(site / file).resolve() for file in distribution.files or () if file.name == "oxccl"]
    for place in places:
        if place.is_file():
            return place
    raise FileNotFoundError(f"the oxccl command is missing from the installation in {site}: install the wheel again")


if __name__ == "__main__":
    _paths = {"include": include, "lib": lib, "program": program}
    _parser = argparse.ArgumentParser(prog="python -m oxccl.paths", description="Prints where a part of oxccl is.")
    _parser.add_argument("part", choices=_paths)
    print(_paths[_parser.parse_args().part]())
