"""The versions of the packages that gates speak of, and whether they can be trusted."""

import functools
import importlib
import zlib
from pathlib import Path

from .releases import TESTED

# Versions are read from these modules. Package metadata may describe another copy on the path.
_MODULES = {"mlx-lm": "mlx_lm", "mlx": "mlx.core"}
_PATCHED_FILES = ("generate", "models/cache", "sample_utils", "server", "tokenizer_utils")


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
    """Of the files that patches touch. It tells a release from a fork with the same version."""
    files = [folder / f"{name}.py" for name in _PATCHED_FILES]
    return f"{zlib.crc32(b''.join(file.read_bytes() for file in files if file.is_file())):08x}"
