"""What a run is doing, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.status import Status
from rich.table import Table
from rich.text import Text

from stopgap_harness.system.text import printable, short

_SECONDS_BETWEEN_LINES = 5


class Progress:
    def __init__(self, status: Status) -> None:
        self._status = status

    def doing(self, activity: str) -> None:
        """Shown beside a spinner, on a terminal only."""
        self._status.update(Text(printable(short(activity))))

    def begin_slow(self, activity: str) -> None:
        """A log gets it too, or would be silent for minutes."""
        self.doing(activity)
        self.milestone(activity)

    def bar(self, done: int, total: int, activity: str) -> None:
        row = Table.grid(padding=(0, 1))
        words = Text(printable(short(f"{done}/{total} {activity}")))
        row.add_row(ProgressBar(total, done, width=30), words)
        self._status.update(row)

    def note(self, line: str) -> None:
        self._status.console.print(Text(printable(short(line))), soft_wrap=True)

    def milestone(self, line: str) -> None:
        """For a log, which has no bar."""
        if not self._status.console.is_terminal:
            self.note(line)

    def pace(self, activity: str) -> Callable[[int, int], None]:
        """Starts a clock. Call the result with how many like steps are done, and of how many."""
        began = noted = time.monotonic()

        def advance(done: int, total: int) -> None:
            nonlocal noted
            now = time.monotonic()
            time_left = _time_left(now - began, done, total)
            self.bar(done, total, activity + time_left)
            if now - noted > _SECONDS_BETWEEN_LINES:
                noted = now
                self.milestone(f"[{done}/{total}] {activity}{time_left}")

        return advance


def _time_left(seconds: float, done: int, total: int) -> str:
    left = seconds / done * (total - done)
    span = f"{left / 60:.0f} minutes" if left > 90 else f"{left:.0f} s"
    return f"; about {span} left" if left >= 1 else ""


class Countdown:
    """Which targets are under way, and how long the rest will take at the pace so far."""

    def __init__(self, progress: Progress, total: int) -> None:
        self._progress, self._total, self._done = progress, total, 0
        self._began, self._time_left = time.monotonic(), ""
        self._under_way: dict[str, float] = {}  # When each began.

    def start(self, target: str) -> None:
        self._under_way[target] = time.monotonic()
        self._show_bar()

    def finish(self, target: str, summary: str) -> None:
        self._done += 1
        now = time.monotonic()
        took = now - self._under_way.pop(target)
        self._time_left = _time_left(now - self._began, self._done, self._total)
        self._show_bar()
        self._progress.milestone(
            f"[{self._done}/{self._total}] {target}: {summary} ({took:.0f} s{self._time_left})"
        )

    def _show_bar(self) -> None:
        activity = f"scenarios on {', '.join(self._under_way)}{self._time_left}"
        self._progress.bar(self._done, self._total, activity)


@contextmanager
def show_progress() -> Iterator[Progress]:
    with Console(stderr=True).status("working") as status:
        yield Progress(status)
