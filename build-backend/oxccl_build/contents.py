"""Which files the wheel and the source archive hold. A hook's current folder is the top of the source."""

from pathlib import Path

from .artifacts import Artifacts
from .metadata import PROJECT, STEM


def of_wheel(built: Artifacts) -> dict[str, Path]:
    """By their names in the wheel. `oxccl exec` and `oxccl.paths` rely on this layout."""
    python = [path for path in _under("python") if path.suffix in (".py", ".pyi", ".typed")]
    return {
        **{path.relative_to("python").as_posix(): path for path in python},
        **{f"oxccl/include/{path.name}": path for path in _under("crates/oxccl-c/include")},
        "oxccl/_native.abi3.so": built.module,
        "oxccl/lib/liboxccl.so": built.library,
        f"{STEM}.data/scripts/oxccl": built.program,
    }


def of_sdist() -> list[Path]:
    files = ["pyproject.toml", "Cargo.toml", "Cargo.lock", PROJECT["readme"], *PROJECT["license-files"]]
    folders = ["build-backend", "crates", "docs", "python", "scripts"]
    return [*map(Path, files), *(path for folder in folders for path in _under(folder))]


def _under(folder: str) -> list[Path]:
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(path for path in files if not any(part.startswith((".", "__pycache__")) for part in path.parts))
