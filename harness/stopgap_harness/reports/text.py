"""Keeps text from logs, models and users from acting on a terminal."""


def printable(text: str) -> str:
    """Write control characters, other than newline and tab, as escapes."""
    return "".join(
        char if char.isprintable() or char in "\n\t" else repr(char)[1:-1] for char in text
    )
