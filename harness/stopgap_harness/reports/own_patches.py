"""A row for each of a project's patches: what upstream did, the evidence, and what to do."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.records.runs import Run
from stopgap_harness.reports import sentences
from stopgap_harness.reports.advice import to_do
from stopgap_harness.reports.grids import Grid
from stopgap_harness.system.text import short

_FEW = 3
_MOST_TELLING_FIRST = (
    *("droppable", "harmful", "ineffective", "needed", "feature"),
    *("not_applicable", "inconclusive"),
)


class Row(NamedTuple):
    patch: str
    upstream: str
    evidence: list[str]
    to_do: str


def rows(assessment: Assessment) -> list[Row]:
    def place(patch: PatchInfo) -> int:
        return _MOST_TELLING_FIRST.index(assessment.verdicts[patch.id][-1].verdict)

    return [
        Row(
            p.id,
            _upstream(assessment, p),
            [*_evidence(assessment, p)],
            to_do(assessment, p.id, gives_reasons=False),
        )
        for p in sorted(assessment.run.patches, key=place)
        if p.is_own
    ]


def table(assessment: Assessment) -> Grid:
    cells = [[r.patch, r.upstream, "; ".join(r.evidence), r.to_do] for r in rows(assessment)]
    return Grid(["patch", "upstream", "evidence", "what to do"], cells)


def diffs(run: Run) -> Iterator[tuple[str, str]]:
    """Each with its title."""
    for target in run.targets_by_release():
        for patch, change in target.upstream.items():
            if change.diff:
                yield short(f"Upstream under {patch}, {change.since} to {target.id}"), change.diff


def _upstream(assessment: Assessment, patch: PatchInfo) -> str:
    *earlier, last = assessment.run.targets_by_release()
    if (change := last.upstream.get(patch.id)) is None:
        return "not known from mlx-lm's source" if earlier else "it takes two targets to tell"
    where = "from every target" if change.state == "absent" else f"in {short(last.id)}"
    words = f"{change.state} {where}: {_few([n.rpartition(':')[2] for n in change.names])}"
    if change.state in ("unchanged", "absent") and assessment.advice[patch.id].drop_when:
        return f"{words}; the fault was fixed elsewhere"
    return words


def _evidence(assessment: Assessment, patch: PatchInfo) -> Iterator[str]:
    run, targets = assessment.run, defaultdict(list)
    for verdict in assessment.verdicts[patch.id]:
        reason = (
            "see the errors" if assessment.lead(verdict).source == "machine" else verdict.reason
        )
        targets[assessment.reading(verdict), reason].append(verdict.target)
    for (reading, reason), ids in targets.items():
        yield f"{reading} on {sentences.stretches(run, ids)}: {reason}"


def _few(names: list[str]) -> str:
    more = f" and {len(names) - _FEW} more" if len(names) > _FEW else ""
    return ", ".join(names[:_FEW]) + more
