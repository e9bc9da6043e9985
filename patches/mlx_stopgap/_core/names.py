"""The message for a mistyped name."""

from collections.abc import Collection


def unknown_name(kind: str, name: str, known: Collection[str]) -> str:
    import difflib  # Late, to keep it out of every server's start-up.

    nearest = max(known, key=lambda other: difflib.SequenceMatcher(None, name, other).ratio())
    return f"unknown {kind} {name!r}; the nearest is {nearest!r}"
