"""How large and how deep a user's file may be. docs/command.md states the same figures."""

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from stopgap_harness.errors import UsageError

Kind = Literal["TOML", "prompt", "Python", "model configuration", "requirements or lock", "report"]

MEGABYTES: dict[Kind, int] = {
    "TOML": 1,
    "prompt": 1,
    "Python": 2,
    "model configuration": 10,
    "requirements or lock": 20,
    "report": 50,
}
DEEPEST = 100

_KEY_PART = r"""\.[ \t]*(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*"""


class PastLimit(UsageError):
    """A file is larger, or nested more deeply, than we read."""


def read(file: Path, kind: Kind) -> bytes:
    most = MEGABYTES[kind] * 10**6
    with file.open("rb") as stream:
        content = stream.read(most + 1)  # A pipe or a device has no size to ask for.
    if len(content) > most:
        raise PastLimit(f"{file} is over the limit of {MEGABYTES[kind]} MB for {kind} files")
    return content


def read_json(file: Path, kind: Kind, **options: Any) -> Any:
    return _shallow(file, lambda: json.loads(read(file, kind), **options))


def parse_toml(file: Path, text: str) -> Any:
    # Before parsing: a dotted key costs tomllib the square of its length.
    if re.search(f"(?:{_KEY_PART}){{{DEEPEST}}}", text):
        raise _too_deep(file)
    return _shallow(file, lambda: tomllib.loads(text))


def _shallow(file: Path, parse: Callable[[], Any]) -> Any:
    try:
        document = parse()
    except RecursionError:
        raise _too_deep(file) from None
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(DEEPEST):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for values in inside for each in values if isinstance(each, dict | list)]
    if level:
        raise _too_deep(file)
    return document


def _too_deep(file: Path) -> PastLimit:
    return PastLimit(f"{file} is nested more deeply than the limit of {DEEPEST} levels")
