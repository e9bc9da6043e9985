"""Tells from an error's text that the machine ran short. That says nothing of the code that ran."""

import re

DISK = "the disk is full"
MEMORY = "the machine ran out of memory"

# MLX raises plain RuntimeErrors, and a compiler only prints. Metal's "Resource limit" is not
# among these: it counts buffers, and a graph that grows without bound reaches it on any machine.
_SIGNS = {
    DISK: re.compile("No space left on device|Dis[ck] quota exceeded"),
    MEMORY: re.compile(
        r"Insufficient Memory|OutOfMemory|[Oo]ut of memory|Cannot allocate memory|bad_alloc"
        r"|(Unable|Attempting) to allocate|\bMemoryError:? *$",
        re.MULTILINE,
    ),
}


def shortage_in(text: str) -> str | None:
    """What ran short, with the line that says so."""
    for shortage, sign in _SIGNS.items():
        if line := next(filter(sign.search, reversed(text.splitlines())), None):
            return f"{shortage} ({line.strip()[:300]})"
    return None


def shortage_behind(error: BaseException) -> str | None:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return shortage_in(f"{error.filename}: {error.strerror}")
    return shortage_in(f"{type(error).__name__}: {error}")
