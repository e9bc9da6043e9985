"""What running says of the lines that the audit has found."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stopgap_harness.adoption.reading import Span
from stopgap_harness.audit.survey import ChangedUse
from stopgap_harness.running.serving import Seen
from stopgap_harness.upgrading.differences import Difference


@dataclass
class Coverage:
    """Each finding that needs a look is in one of the first three."""

    open: list[ChangedUse] = field(default_factory=list)
    ran_alike: list[ChangedUse] = field(default_factory=list)
    in_dead_patches: list[ChangedUse] = field(default_factory=list)
    not_reached: int | None = None  # Of the open ones, if anything was watched.


def lines_to_watch(findings: Iterable[ChangedUse], root: Path) -> dict[str, list[int]]:
    lines = defaultdict(list)
    for each in findings:
        lines[str(root / each.file)].append(each.line)
    return dict(lines)


def coverage_of(
    findings: Sequence[ChangedUse],
    runs: Sequence[Seen],
    differences: Sequence[Difference],
    failing: Collection[str],
    dead: Sequence[Span],
) -> Coverage:
    """`runs` are those on TO, and `failing` the places of what stopped working there."""
    ran = {line for each in runs for line in each.lines}
    differing = {*failing, *(str(each.place) for each in differences)}
    coverage = Coverage(not_reached=0 if runs else None)
    for each in findings:
        place = f"{each.file}:{each.line}"
        # To install a patch shows nothing of it, and a `def` line runs as its module is imported.
        is_tried = place in ran and each.use in ("attribute", "import")
        is_tried |= each.use == "patch" and any(e.has_run_in_place_of(each.symbol) for e in runs)
        if place not in differing and any(span.holds(each.file, each.line) for span in dead):
            coverage.in_dead_patches.append(each)
        elif is_tried and place not in differing:
            coverage.ran_alike.append(each)
        else:
            coverage.open.append(each)
            if coverage.not_reached is not None:
                coverage.not_reached += place not in ran
    return coverage
