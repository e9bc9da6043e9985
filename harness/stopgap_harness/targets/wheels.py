"""Which of a package's files this machine would download. Entries are those of a pylock.toml."""

import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging import tags
from packaging.utils import parse_wheel_filename

from stopgap_harness.targets import locks
from stopgap_harness.targets.uv import run_uv

Entry = Mapping[str, Any]


def size_of(lock: str) -> int:
    python = locks.python_version()
    with tempfile.TemporaryDirectory() as folder:
        wanted, output = Path(folder, "wanted.in"), Path(folder, "pylock.toml")
        wanted.write_text(lock)
        run_uv("pip", "compile", wanted, "--no-deps", "--python-version", python, "-o", output)
        entries = tomllib.loads(output.read_text("utf-8"))["packages"]
    return sum(size(each, python) for each in entries)


def size(entry: Entry, python: str) -> int:
    """In bytes, or 0 if the index does not say."""
    return int(next(usable(entry, python), entry.get("sdist", {})).get("size", 0))


def usable(entry: Entry, python: str) -> Iterator[Entry]:
    return (wheel for wheel in entry.get("wheels", ()) if _tags_of(wheel) & _tags_for(python))


def is_compiled(entry: Entry) -> bool:
    return any(tag.platform != "any" for each in entry.get("wheels", ()) for tag in _tags_of(each))


def _tags_of(wheel: Entry) -> frozenset[tags.Tag]:
    name = wheel.get("name") or unquote(wheel.get("url") or wheel["path"]).rpartition("/")[2]
    return parse_wheel_filename(name)[3]


@cache
def _tags_for(python: str) -> set[tags.Tag]:
    version, name = tuple(map(int, python.split("."))), f"cp{python.replace('.', '')}"
    return {*tags.cpython_tags(version, [name]), *tags.compatible_tags(version, name)}
