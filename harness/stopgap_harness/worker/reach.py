"""Notes which lines of some folders' code run."""

import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Sequence
from types import FrameType
from typing import Any


class Reach:
    def __init__(self, folders: Sequence[str]) -> None:
        self.lines: defaultdict[str, set[int]] = defaultdict(set)  # By file.

        @functools.cache
        def is_followed(file: str) -> bool:
            inside = [
                file.removeprefix(f"{each}/") for each in folders if file.startswith(f"{each}/")
            ]
            return any("site-packages" not in each for each in inside)

        def on_call(frame: FrameType, *_: object) -> Any:
            return self._on_line if is_followed(frame.f_code.co_filename) else None

        sys.settrace(on_call)
        threading.settrace(on_call)

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            self.lines[frame.f_code.co_filename].add(frame.f_lineno)
        return self._on_line

    def so_far(self) -> dict[str, list[int]]:
        return {file: sorted(lines.copy()) for file, lines in self.lines.copy().items()}
