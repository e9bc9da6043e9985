"""What a run is doing, on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.status import Status
from rich.table import Table
from rich.text import Text

from stopgap_harness.system.text import printable, short


class Progress:
    def __init__(self, status: Status) -> None:
        self._status = status

    def doing(self, activity: str) -> None:
        """Shown beside a spinner, on a terminal only."""
        self._status.update(Text(printable(short(activity))))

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


@contextmanager
def show_progress() -> Iterator[Progress]:
    with Console(stderr=True).status("working") as status:
        yield Progress(status)
