"""Keeps whatever we print from acting as a command in a GitHub Actions log."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

# The runner obeys `::` at the start of a line, even an indented one, and `##[` anywhere.
_LEADING_COLONS = re.compile(r"((?:^|[\r\n])[^\S\r\n]*:):")


class Inert:
    """A stream that escapes both, in ways that leave the meaning of JSON and Markdown alone."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._line = ""  # What is written of the current one: a command can span two writes.

    def write(self, text: str) -> int:
        escaped = _LEADING_COLONS.sub(r"\1\\:", self._line + text).replace("##[", r"##\u005b")
        self._stream.write(escaped[len(self._line) :])
        self._line = escaped.rpartition("\n")[2].rpartition("\r")[2]
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def inert_output() -> Iterator[None]:
    out, err = (cast(TextIO, Inert(each)) for each in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield
