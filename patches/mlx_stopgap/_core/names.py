"""The message for a mistyped name."""

from collections.abc import Collection


def unknown_name(kind: str, name: str, known: Collection[str]) -> str:
    import difflib  # Late, to keep it out of every server's start-up.

    def likeness(other: str) -> float:
        return difflib.SequenceMatcher(None, name.casefold(), other.casefold()).ratio()

    nearest = max(known, key=likeness)
    return f"unknown {kind} {name!r}; the nearest is {nearest!r}"
