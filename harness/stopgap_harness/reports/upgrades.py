"""An upgrade, in words."""

from collections.abc import Iterator

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.runs import GATED, STOCK
from stopgap_harness.reports import groups, models
from stopgap_harness.reports.changes import closing
from stopgap_harness.reports.outline import Section, code, joined, listing, paragraph, strong
from stopgap_harness.system.text import short
from stopgap_harness.upgrading.answer import Answer
from stopgap_harness.upgrading.patches import Upgrade
from stopgap_harness.upgrading.todo import Item, some


def describe_upgrade(answer: Answer) -> list[Section]:
    sections = [
        Section(_heading(answer)),
        listing("To do:", map(_item, answer.todo)),
        listing("Not checked:", answer.unchecked),
    ]
    if (assessment := answer.assessment) is None:
        return sections
    if any(each.trouble for each in assessment.run.targets):
        return [*sections, paragraph("Nothing else could be compared.")]
    return [
        *sections,
        *_patches(assessment, answer.patches),
        *models.sections(answer.models),
        *closing(assessment),
        paragraph(_extent(answer, assessment)),
    ]


def _heading(answer: Answer) -> str:
    old, new = answer.names.values()
    moves = [f"{name} {was} to {now}" for name, (was, now) in answer.moved.items()]
    if not moves or answer.assessment is None:
        return short(f"mlx-lm is still {new}, and nothing that it needs has moved")
    if "mlx-lm" not in answer.moved:
        return short(f"{some(moves)}, on mlx-lm {new}")
    return short(f"mlx-lm {old} to {new}" + (f" (with {some(moves[1:])})" if moves[1:] else ""))


def _item(item: Item) -> str:
    places = joined(" ", code(some(item.places))) if item.places else ""
    return joined(f"{item.cause}: {item.effect}.", places)


def _patches(assessment: Assessment, upgrade: Upgrade) -> Iterator[Section]:
    run, new = assessment.run, assessment.run.targets[1]
    summaries = {scenario.id: scenario.summary for scenario in run.scenarios}

    def patch_line(id: str) -> str:
        patch = run.patch(id)
        note = ""
        if patch.package != "mlx-lm":
            note = f" This follows {patch.package}, which was {new.version_of(patch.package)} here."
        if assessment.verdict(id, new).verdict == "harmful":
            note += " It now does harm."
        if (verdict := assessment.verdict(id, new)).verdict == "droppable":
            note += f" On {short(new.id)}, {verdict.reason}."
        return joined(code(id), f"{groups.label(patch)}: {patch.symptom}{note}")

    edits = {row.patch: row for row in upgrade.advice if row.advice in ("dead", "trim", "update")}
    unsettled = [id for id in upgrade.unsettled if id not in edits]
    kept = groups.in_order(run.patch(id) for id in upgrade.keep if id not in [*unsettled, *edits])

    def unsettled_line(id: str) -> str:
        advice = " (keep it for now)" if id in upgrade.keep else ""
        return joined(code(id), f"{advice}: {upgrade.unsettled[id]}")

    def broken_line(id: str) -> str:
        mended = (gated := run.results_of(new, GATED).get(id)) and gated.outcome == "holds"
        unmended = joined(strong("No patch mends it:"), f" {run.results_of(new, STOCK)[id].detail}")
        fate = "Mended by the patches." if mended else unmended
        return joined(code(id), f": {summaries[id]} ", fate)

    none_broke = "No scenario that held before is violated now." if run.scenarios else ""
    yield listing("Drop, as these faults are gone:", map(patch_line, upgrade.drop))
    yield listing("Change:", (joined(code(id), f": {row.because}") for id, row in edits.items()))
    yield listing("Keep:", (patch_line(patch.id) for patch in kept))
    yield listing("Add, for these new faults:", map(patch_line, upgrade.add))
    yield paragraph("" if upgrade.drop or upgrade.add else "There is no patch to drop or to add.")
    yield listing("No longer true on stock:", map(broken_line, upgrade.broke), none_broke)
    yield listing("Unsettled:", map(unsettled_line, unsettled))


def _extent(answer: Answer, assessment: Assessment) -> str:
    run = assessment.run
    ran = f"Checked: {len(run.patches)} patches and {len(run.scenarios)} scenarios"
    if answer.checked is None:
        return f"{ran}. Your own code was not: run this in a project that requires mlx-lm."
    own = answer.checked.breakage
    accepted = own.accepted + len(answer.items) - len(answer.todo)
    return (
        f"{ran}; of your project, the import of {own.modules} modules, {own.tests} tests, and "
        f"{own.files} files by the audit."
        + f" Findings that you have accepted: {accepted}."
        * bool(accepted)
    )
