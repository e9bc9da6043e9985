"""What an environment holds now, which may not be what we built."""

import os
from contextlib import suppress
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

Stamp = tuple[int, int]  # A file's size, and when it was written.


def stamp_of(path: Path | str) -> Stamp | None:
    with suppress(OSError):
        return (status := os.stat(path)).st_size, status.st_mtime_ns  # noqa: PTH116
    return None


@cache
def stamps_in(environment: Path) -> dict[str, Stamp | None]:
    """To read its 350 MB would take longer than many a run."""
    stamps: dict[str, Stamp | None] = {}
    for folder, folders, names in os.walk(environment / "lib"):
        folders[:] = [each for each in folders if each != "__pycache__"]
        stamps |= {path: stamp_of(path) for path in (f"{folder}/{name}" for name in names)}
    return stamps


@cache
def was_edited(environment: Path) -> bool:
    _, built = stamp_of(environment / "ready") or (0, 0)
    return any(stamp and stamp[1] > built for stamp in stamps_in(environment).values())


def files_of_mlx_lm(environment: Path) -> list[Path]:
    return [*environment.glob("lib/*/site-packages/mlx_lm/**/*.py")]


def modules_in(environment: Path, package: str) -> list[str]:
    """What can be imported of it. Its namesake stands for all, as some ship their tests."""
    folders = [*map(str, environment.glob("lib/*/site-packages"))]
    files = [f for each in distributions(name=package, path=folders) for f in each.files or ()]
    found = sorted({file.parts[0] for file in files if file.parts[1:] == ("__init__.py",)})
    return [name for name in found if name.lower() == package.replace("-", "_")] or found[:1]
