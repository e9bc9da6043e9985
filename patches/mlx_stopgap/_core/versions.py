"""The versions of the packages that gates speak of, and whether they can be trusted."""

import functools
import importlib
import io
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from .releases import TESTED

# Versions are read from these modules. Package metadata may describe another copy on the path.
_MODULES = {"mlx-lm": "mlx_lm", "mlx": "mlx.core"}


def version_of(package: str) -> str:
    if package in _MODULES:
        return str(importlib.import_module(_MODULES[package]).__version__)
    from importlib.metadata import version  # Late, to keep it out of every server's start-up.

    return version(package)


@functools.cache
def doubt_about(package: str) -> str | None:
    """Why the package's version does not settle a gate, or None if it does."""
    version = version_of(package)
    if package == "mlx":
        is_tested = any(release.mlx == version for release in TESTED.values())
        return None if is_tested else f"mlx {version} is not a tested release"
    if package != "mlx-lm":
        return None
    folder = Path(str(importlib.import_module("mlx_lm").__file__)).parent
    record = folder.with_name(f"mlx_lm-{version}.dist-info")
    if not record.is_dir() or (record / "direct_url.json").exists():
        return f"this mlx-lm calls itself {version}, but was not installed as that release"
    if version not in TESTED:
        return f"mlx-lm {version} is not a tested release"
    if checksum(folder) != TESTED[version].checksum:
        return f"this mlx-lm's files differ from those of release {version}"
    return None


def checksum(folder: Path) -> str:
    """Of every module, since a patch can rely on any. It tells a release from a fork of it."""
    total = 0
    for file in _modules_in(str(folder)):
        with io.FileIO(file) as source:  # Far quicker than `Path.read_bytes`, for 200 files.
            total = zlib.crc32(source.readall(), total)
    return f"{total:08x}"


def _modules_in(folder: str) -> Iterator[str]:
    """In a fixed order. It skips the compiled files, which `Path.rglob` would walk through."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith((".", "__pycache__")):
            continue
        if entry.is_dir():
            yield from _modules_in(entry.path)
        elif entry.name.endswith(".py") and entry.is_file():
            yield entry.path
