"""The advice on a patch, in words."""

from collections.abc import Iterator

from stopgap_harness.judging.assessment import NOT_AFFECTED, Assessment
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.reports.sentences import grouped, listed, stretches
from stopgap_harness.system.text import short

# By what upstream did to its code. With no answer from a run, nothing here may let the patch go.
_WITHOUT_EVIDENCE = {
    "changed": "keep it, and check it against the diff in the report",
    "gone": "port it before you upgrade, or find that you can do without",
    "absent": "keep it if it is there to add that name; if it is to replace it, it is dead",
    "shipped": "compare yours with upstream's before you drop it",
}


def sentence(assessment: Assessment, patch: str) -> str:
    """It answers "can I drop this patch?"."""
    return f"{patch}: {to_do(assessment, patch)}"


def to_do(assessment: Assessment, id: str, gives_reasons: bool = True) -> str:
    patch, advice = assessment.run.patch(id), assessment.advice[id]
    is_up_to_its_owner = patch.is_own and not advice.drop_when
    if advice.step == "dead":
        return f"dead: {advice.because}."
    if advice.step == "trim":
        mended = [each.target for each in assessment.verdicts[id] if each.unaccounted]
        trim = f"trim it on {stretches(assessment.run, mended)}: {advice.because}"
        return "; ".join([*_needed(assessment, patch), trim]) + "."
    if is_up_to_its_owner and advice.last.verdict == "inconclusive":
        return "; ".join(_without_an_answer(assessment, patch, gives_reasons)) + "."
    clauses = [*_findings(assessment, patch), *_unanswered(assessment, patch, gives_reasons)]
    if is_up_to_its_owner and advice.last.verdict in ("harmful", "ineffective"):
        clauses.append("mend it, or switch it off there")
    elif advice.step == "update" and patch.is_own:
        clauses.append(f"update it: {advice.because}")
    clauses = clauses or [f"does not apply to {_on(assessment, patch, 'not_applicable')}"]
    return "; ".join(clauses) + "."


def _findings(assessment: Assessment, patch: PatchInfo) -> Iterator[str]:
    advice, verdicts = assessment.advice[patch.id], assessment.verdicts[patch.id]
    for name in ("needed", "ineffective", "harmful"):
        if targets := _on(assessment, patch, name):
            yield f"{name} on {targets}"
    if advice.drop_when:
        needs = advice.drop_when.removeprefix("mlx-lm>=").replace(">=", " ")
        yield f"drop it once you require {needs}"
        unreleased = [v for v in verdicts if assessment.run.target(v.target).kind != "release"]
        if still := [each.target for each in unreleased if each.verdict == "needed"]:
            yield f"keep it on {listed(still)}"
    elif advice.last.verdict == "needed":
        yield "keep it"
    elif targets := _on(assessment, patch, "droppable"):
        reasons = [each.kept_because for each in verdicts if each.kept_because]
        yield f"not needed on {targets}" + (
            f", but keep it: {short(reasons[-1])}" if reasons else ""
        )
    elif targets := _on(assessment, patch, NOT_AFFECTED):
        yield f"not affected on {targets}, as the fault came later"
    if targets := _on(assessment, patch, "feature"):
        yield f"a feature, with no harm seen on {targets}"


def _needed(assessment: Assessment, patch: PatchInfo) -> Iterator[str]:
    if needed := [v.target for v in assessment.verdicts[patch.id] if v.verdict == "needed"]:
        yield f"needed on {stretches(assessment.run, needed)}"


def _without_an_answer(
    assessment: Assessment, patch: PatchInfo, gives_reasons: bool
) -> Iterator[str]:
    run, advice = assessment.run, assessment.advice[patch.id]
    yield from _needed(assessment, patch)
    reason = f" ({advice.last.reason})" if gives_reasons else ""
    yield f"no answer on {short(advice.last.target)}{reason}"
    target = run.target(advice.last.target)
    change = target.upstream.get(patch.id)
    if patch.id in target.install_errors:
        yield "keep it, and make it install there"
    elif advice.step == "update":
        yield f"update it: {advice.because}"
    elif change and (change.state != "absent" or any(":" in name for name in change.names)):
        yield _WITHOUT_EVIDENCE.get(change.state, "keep it")
    else:  # A module that no target has can only be added.
        yield "keep it"


def _unanswered(assessment: Assessment, patch: PatchInfo, gives_reasons: bool) -> Iterator[str]:
    """The machine's trouble is told once, among the errors."""
    groups = grouped(
        (
            f" ({v.reason})" if gives_reasons and assessment.lead(v).source != "machine" else "",
            v.target,
        )
        for v in assessment.verdicts[patch.id]
        if v.verdict == "inconclusive"
    )
    return (f"no answer on {listed(targets)}{reason}" for reason, targets in groups.items())


def _on(assessment: Assessment, patch: PatchInfo, reading: str) -> str:
    """The targets whose verdict reads so."""
    ids = [v.target for v in assessment.verdicts[patch.id] if assessment.reading(v) == reading]
    if patch.package != "mlx-lm":
        versions = (assessment.run.target(id).version_of(patch.package) for id in ids)
        ids = [
            f"{id} (with {patch.package} {each})" for id, each in zip(ids, versions, strict=True)
        ]
    return listed(ids)
