"""What a run is doing, on standard error."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.status import Status
from rich.table import Table
from rich.text import Text

from stopgap_harness.reports.text import printable, short
from stopgap_harness.results import Arm, Result

_WORDS = {"holds": "hold", "violated": "violated", "not_applicable": "n/a", "error": "in error"}


class Progress:
    def __init__(self, status: Status) -> None:
        self._status = status

    def doing(self, activity: str) -> None:
        """Shown beside a spinner, on a terminal only."""
        self._status.update(Text(printable(short(activity))))

    def bar(self, done: int, total: int, activity: str) -> None:
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(total, done, width=30), Text(f"{done}/{total} {activity}"))
        self._status.update(row)

    def note(self, line: str) -> None:
        self._status.console.print(Text(printable(short(line))), soft_wrap=True)

    def scenario_started(self, target: str, arm: Arm, scenario: str) -> None:
        self.doing(f"{target} {arm}: {scenario}")

    def arm_finished(
        self, target: str, arm: Arm, results: Sequence[Result], seconds: float | None
    ) -> None:
        counts = Counter(str(result.outcome) for result in results)
        tally = ", ".join(f"{counts[key]} {word}" for key, word in _WORDS.items() if counts[key])
        took = "resumed" if seconds is None else f"{seconds:.1f} s"
        self.note(f"{target} {arm}: {tally} ({took})")


@contextmanager
def show_progress() -> Iterator[Progress]:
    with Console(stderr=True).status("working") as status:
        yield Progress(status)
