"""A row for each of a project's patches: what upstream did, the evidence, and what to do."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.runs import PatchInfo, Run
from stopgap_harness.records.upstream import UpstreamChange
from stopgap_harness.reports import sentences
from stopgap_harness.reports.grids import Grid
from stopgap_harness.system.text import short

_FEW = 3
_MOST_TELLING_FIRST = (
    *("droppable", "harmful", "ineffective", "needed", "feature"),
    *("not_applicable", "inconclusive"),
)
# With no answer from a run, nothing here may say that the patch can go.
_WITHOUT_EVIDENCE = {
    "unchanged": "keep it",
    "changed": "keep it, and check it against the diff in the report",
    "gone": "port it before you upgrade, or find that you can do without",
    "absent": "keep it if it is there to add that name; if it is to replace it, it is dead",
    "shipped": "compare yours with upstream's before you drop it",
    None: "keep it",
}


class Row(NamedTuple):
    patch: str
    upstream: str
    evidence: list[str]
    to_do: str


def rows(assessment: Assessment) -> list[Row]:
    def place(patch: PatchInfo) -> int:
        return _MOST_TELLING_FIRST.index(assessment.verdicts[patch.id][-1].verdict)

    return [
        Row(p.id, _upstream(assessment, p), [*_evidence(assessment, p)], _to_do(assessment, p))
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
    if change.state in ("unchanged", "absent") and assessment.drop_when(patch.id):
        return f"{words}; the fault was fixed elsewhere"
    return words


def _evidence(assessment: Assessment, patch: PatchInfo) -> Iterator[str]:
    run, targets = assessment.run, defaultdict(list)
    for verdict in assessment.verdicts[patch.id]:
        reason = "see the errors" if verdict.reason in run.outside_troubles else verdict.reason
        targets[assessment.reading(verdict), reason].append(verdict.target)
    for (reading, reason), ids in targets.items():
        yield f"{reading} on {sentences.stretches(run, ids)}: {reason}"


def _to_do(assessment: Assessment, patch: PatchInfo) -> str:
    last = assessment.verdicts[patch.id][-1]
    newest = assessment.run.targets_by_release()[-1]
    if last.verdict == "inconclusive" and not assessment.drop_when(patch.id):
        needed = [v.target for v in assessment.verdicts[patch.id] if v.verdict == "needed"]
        before = f"needed on {sentences.stretches(assessment.run, needed)}; " if needed else ""
        if patch.id in newest.install_errors:
            return f"{before}no answer on {short(last.target)}; keep it, and make it install there."
        to_do = _without_evidence(newest.upstream.get(patch.id))
        return f"{before}no answer on {short(last.target)}; {to_do}."
    advice = sentences.advice(assessment, patch.id, gives_reasons=False)
    advice = advice.removeprefix(f"{patch.id}: ")
    if last.verdict in ("harmful", "ineffective") and not assessment.drop_when(patch.id):
        return f"{advice.removesuffix('.')}; mend it, or switch it off there."
    return advice


def _without_evidence(change: UpstreamChange | None) -> str:
    if change and change.state == "absent" and not any(":" in name for name in change.names):
        return "keep it"  # A module can only be added.
    return _WITHOUT_EVIDENCE[change.state if change else None]


def _few(names: list[str]) -> str:
    more = f" and {len(names) - _FEW} more" if len(names) > _FEW else ""
    return ", ".join(names[:_FEW]) + more
