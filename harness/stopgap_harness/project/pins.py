"""The mlx-lm that a project pins, now or at an earlier commit."""

import re
from collections.abc import Callable
from pathlib import Path

from stopgap_harness import limits
from stopgap_harness.errors import UsageError
from stopgap_harness.targets.git import Repository

# A lock comes first, as it says what is installed.
_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pyproject.toml", "requirements.txt", "setup.py")
_PINS = [
    r'^name = "mlx-lm"\s+version = .*\s+source = \{ git = "(?P<url>[^?#"]+)[^#"]*#(?P<ref>\w+)"',
    r'^name = "mlx-lm"\s+version = "(?P<release>[^"]+)"',
    r"^[^#\n]*\bmlx[-_]lm(\[.*?\])?\s*@\s*git\+(?P<url>[^\s\"';]+)@(?P<ref>[^\s\"';#@]+)",
    r"^[^#\n]*(?<![\w-])mlx[-_]lm(\[.*?\])?\s*\(?===?\s*(?P<release>\d[\w.]*\w)(?![\w.])",
]


def pins_since(base: str, root: Path) -> tuple[str, str]:
    """As targets: the pin at that commit, and the one in the working tree."""
    repository = Repository.at(str(root))
    commit = repository.commit(base)
    old, new = _pin(lambda name: repository.text_of(commit, f"./{name}")), pin_in(root)
    if not (old and new):
        where = "the working tree" if old else base
        raise UsageError(f"{where} has no mlx-lm==VERSION or git pin in any of {', '.join(_FILES)}")
    return old, new


def pin_in(root: Path) -> str | None:
    def text_of(name: str) -> str:
        if not (file := root / name).is_file():
            return ""
        return limits.read(file, "requirements or lock").decode("utf-8-sig", errors="replace")

    return _pin(text_of)


def _pin(read: Callable[[str], str]) -> str | None:
    for text in map(read, _FILES):
        for pattern in _PINS:
            if found := re.search(pattern, text, re.MULTILINE | re.IGNORECASE):
                pin = found.groupdict()
                return pin.get("release") or f"git+{pin['url']}@{pin['ref']}"
    return None
