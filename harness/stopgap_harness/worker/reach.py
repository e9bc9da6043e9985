"""Notes which functions of a patch there are, and which of their lines run."""

import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any


class Reach:
    def __init__(self, folders: Sequence[str], takes_all: bool) -> None:
        """Without `takes_all`, the patch is only what is added to it, and what that calls."""
        self._folders, self._takes_all = [f"{each}/" for each in folders], takes_all
        self._is_inside = functools.cache(self._in_a_folder)
        self._functions: set[CodeType] = set()
        self._lines: defaultdict[str, set[int]] = defaultdict(set)
        self._installing = threading.local()
        sys.settrace(self._on_call)
        threading.settrace(self._on_call)

    def add(self, functions: Iterable[CodeType]) -> None:
        """With the functions that each of them defines."""
        for code in functions:
            if code not in self._functions and self._is_inside(code.co_filename):
                self._functions.add(code)
                self.add(nested_in(code))

    @contextmanager
    def installing(self) -> Iterator[None]:
        """An installer's own lines are no part of what the patch does."""
        self._installing.now = True
        try:
            yield
        finally:
            self._installing.now = False

    def so_far(self) -> dict[str, dict[str, list[int]]]:
        """By file, the first line of each function, and the lines that have run."""
        starts = defaultdict(set)
        for code in self._functions.copy():
            starts[code.co_filename].add(code.co_firstlineno)
        return {
            file: {"functions": sorted(starts[file]), "lines": sorted(self._lines[file].copy())}
            for file in starts
        }

    def _in_a_folder(self, file: str) -> bool:
        inside = [file.removeprefix(each) for each in self._folders if file.startswith(each)]
        return any("site-packages" not in each for each in inside)

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        code = frame.f_code
        if not self._is_inside(code.co_filename) or getattr(self._installing, "now", False):
            return None
        if code not in self._functions:
            is_called = frame.f_back is not None and frame.f_back.f_code in self._functions
            if code.co_name == "<module>" or not (self._takes_all or is_called):
                return None
            self.add([code])
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            self._lines[frame.f_code.co_filename].add(frame.f_lineno)
        return self._on_line


def nested_in(code: CodeType) -> list[CodeType]:
    return [each for each in code.co_consts if isinstance(each, CodeType)]
