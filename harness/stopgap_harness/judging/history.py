"""How verdicts have changed over a series of stored runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from stopgap_harness.judging.verdicts import verdicts_on
from stopgap_harness.records.runs import Run


@dataclass(frozen=True)
class Moment:
    started: str
    targets: tuple[str, ...]
    changes: tuple[str, ...]


def history_of(runs: Sequence[Run]) -> list[Moment]:
    """Takes runs oldest first. A change is against the last run of that patch on that target."""
    runs = [run for run in runs if run.has_verdicts or not (run.hunts or run.tracks)]
    targets = [target.id for run in runs for target in run.targets]
    if len(set(targets)) == len(targets):
        return []  # No target ran twice, so nothing can have changed.
    last: dict[tuple[str, str], str] = {}
    moments = []
    for run in runs:
        changes = []
        for now in (verdict for patch in run.patches for verdict in verdicts_on(run, patch)):
            before, last[now.patch, now.target] = last.get((now.patch, now.target)), now.verdict
            if before not in (None, now.verdict):
                changes.append(f"{now.patch} on {now.target}: {before} to {now.verdict}")
        moments.append(Moment(run.started, tuple(each.id for each in run.targets), tuple(changes)))
    return moments
