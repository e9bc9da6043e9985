"""An upgrade, a comparison, a bisection and the news from upstream, in words."""

from collections.abc import Iterator

from stopgap_harness.compare.findings import Findings
from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.runs import GATED, STOCK, Target
from stopgap_harness.reports import groups, models, sentences
from stopgap_harness.reports.audit import describe_finding
from stopgap_harness.reports.outline import Section, code, joined, listing, paragraph, strong
from stopgap_harness.system.text import printable, short
from stopgap_harness.tracking.bisect import Bisection
from stopgap_harness.tracking.breakage import Breakage
from stopgap_harness.tracking.upgrade import Upgrade
from stopgap_harness.tracking.watch import News

_CHANGES = {"fixed": "was fixed", "slower": "became slower", "faster": "became faster"}


def describe_upgrade(
    assessment: Assessment,
    upgrade: Upgrade,
    old: Target,
    new: Target,
    breakage: Breakage | None = None,
    found: Findings | None = None,
) -> list[Section]:
    run = assessment.run
    if old.trouble or new.trouble:
        return [_heading(old, new), paragraph("Nothing could be compared."), *_closing(assessment)]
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
    return [
        _heading(old, new),
        *(_breakage(breakage) if breakage else ()),
        listing("Drop, as these faults are gone:", map(patch_line, upgrade.drop)),
        listing("Change:", (joined(code(id), f": {row.because}") for id, row in edits.items())),
        listing("Keep:", (patch_line(patch.id) for patch in kept)),
        listing("Add, for these new faults:", map(patch_line, upgrade.add)),
        paragraph("" if upgrade.drop or upgrade.add else "There is no patch to drop or to add."),
        listing("No longer true on stock:", map(broken_line, upgrade.broke), none_broke),
        listing("Unsettled:", map(unsettled_line, unsettled)),
        *(models.sections(found) if found else ()),
        *_closing(assessment),
        paragraph(_extent(assessment, breakage)),
    ]


def describe_comparison(found: Findings, old: Target, new: Target) -> list[Section]:
    versions = f"{old.mlx or 'unknown'} and {new.mlx or 'unknown'}"
    setting = paragraph(f"Stock, on {new.device}, with mlx {versions}.")
    return [_heading(old, new), *models.sections(found), setting]


def _heading(old: Target, new: Target) -> Section:
    return Section(f"mlx-lm {short(old.id)} to {short(new.id)}")


def _breakage(breakage: Breakage) -> Iterator[Section]:
    yield listing(
        strong("Your modules that stop importing:"), _by_cause(breakage.stopped_importing)
    )
    yield listing(strong("Your tests that stop passing:"), _by_cause(breakage.stopped_passing))
    yield listing(strong("Your lines that will raise:"), map(describe_finding, breakage.breaks))
    if breakage.review:
        count = strong(f"Your lines to review: {breakage.review}.")
        yield paragraph(joined(count, " ", code("stopgap audit"), " lists them."))
    if breakage.accepted:
        yield paragraph(f"Findings that you have accepted: {breakage.accepted}.")
    yield listing("Not checked, as they already fail:", _by_cause(breakage.unchecked))


def _by_cause(causes: dict[str, str]) -> Iterator[str]:
    for cause, names in sentences.grouped((cause, name) for name, cause in causes.items()).items():
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        yield f"{', '.join(names[:3])}{more}: {cause}"


def _extent(assessment: Assessment, breakage: Breakage | None) -> str:
    run = assessment.run
    ran = f"Checked: {len(run.patches)} patches and {len(run.scenarios)} scenarios"
    if breakage is None:
        needs = joined(code("[tool.stopgap]"), ", and both targets.")
        return joined(f"{ran}. Your own code was not: that needs ", needs)
    return (
        f"{ran}; of your project, the import of {breakage.modules} modules, "
        f"{breakage.tests} tests, and {breakage.files} files by the audit."
    )


def describe_news(assessment: Assessment, news: News) -> list[Section]:
    can_go = [
        joined(code(id), ", once you require ", code(needs)) for id, needs in news.can_go.items()
    ]
    edits = [
        joined(code(e.patch), ": from ", code(e.package + e.old), " to ", code(e.package + e.new))
        for e in news.gate_edits
    ]
    regressed = [
        joined(
            code(id),
            f" on {', '.join(where)}",
            *(f", through {name} {first}" for name, first in news.caused_by.get(id, {}).items()),
        )
        for id, where in news.regressed.items()
    ]
    return [
        Section(f"New in mlx-lm: {', '.join(news.releases)}"),
        listing("Patches that can go:", can_go, "No patch can go."),
        listing("Gates to edit:", edits, "No gate needs an edit."),
        listing("Regressed:", regressed, "Nothing regressed."),
        *_closing(assessment),
    ]


def describe_bisection(found: Bisection) -> str:
    change = f"{found.scenario} {_CHANGES.get(found.change, found.change)}"
    if found.first:
        package = "mlx " if found.package == "mlx" else ""
        lines = [f"{change} in {package}{found.first}", *filter(None, [found.subject])]
    else:
        subjects = {step.target: step.subject or "" for step in found.steps}
        lines = [f"{change} in one of these, as all but the last cannot be tested:"]
        lines += [f"  {point} {subjects[point]}".rstrip() for point in found.range]
    if found.first_release is None:
        lines.append("No release tag in the repository has it yet.")
    elif found.first_release != found.range[-1]:
        lines.append(f"The first release that has it is {found.first_release}.")
    lines += [
        f"Stepped around {short(step.target)}: {' '.join(step.detail.split())}"
        for step in found.steps
        if step.outcome not in [end.outcome for end in found.steps[:2]]
    ]
    fixed = f"mlx-lm {found.mlx_lm}" if found.mlx_lm else f"mlx {found.mlx}"
    lines.append(f"{len(found.steps)} steps on {found.device}, all with {fixed}.")
    return printable("\n".join(lines)) + "\n"


def _closing(assessment: Assessment) -> list[Section]:
    run = assessment.run
    return [
        listing("Notes:", sentences.notes(run)),
        listing("Errors:", sentences.errors(run)),
        listing("Needs action:", sentences.actions(assessment)),
        *map(paragraph, [sentences.setting(run), *sentences.reuse(run)]),
    ]
