"""Keeps text from logs, models and users from acting on a terminal."""

import hashlib
import re
from collections.abc import Sequence


def short(text: str) -> str:
    """Shorten the full commits in a text."""
    return re.sub(r"\b([0-9a-f]{10})[0-9a-f]{30}\b", r"\1", text)


def short_digest(*texts: str) -> str:
    """For an id that a user may store."""
    return hashlib.sha256("\n".join(texts).encode(errors="replace")).hexdigest()[:8]


def printable(text: str) -> str:
    """Write control characters, other than newline and tab, as escapes."""
    return "".join(
        char if char.isprintable() or char in "\n\t" else repr(char)[1:-1] for char in text
    )


def some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" * (len(names) > most))
