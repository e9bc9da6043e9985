"""An upgrade, a bisection and the news from upstream, in words that read as Markdown too."""

import re

from stopgap_harness.compare.findings import Findings
from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.runs import GATED, STOCK, Target
from stopgap_harness.reports import groups, models, sentences
from stopgap_harness.reports.audit import describe_finding
from stopgap_harness.reports.markdown import bullets, escape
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
) -> str:
    run = assessment.run
    if old.trouble or new.trouble:
        return _page(_heading(old, new), "Nothing could be compared.", *_closing(assessment))
    patches = {patch.id: patch for patch in run.patches}
    summaries = {scenario.id: scenario.summary for scenario in run.scenarios}

    def patch_line(id: str) -> str:
        patch = patches[id]
        note = ""
        if patch.package != "mlx-lm":
            note = f" This follows {patch.package}, which was {new.version_of(patch.package)} here."
        if assessment.verdict(id, new).verdict == "harmful":
            note += " It now does harm."
        if (verdict := assessment.verdict(id, new)).verdict == "droppable":
            note += f" On {short(new.id)}, {verdict.reason}."
        return f"`{id}`{groups.label(patch)}: {escape(patch.symptom + note)}"

    kept = groups.in_order(patches[id] for id in upgrade.keep if id not in upgrade.unsettled)

    def unsettled_line(id: str) -> str:
        advice = " (keep it for now)" if id in upgrade.keep else ""
        return f"`{id}`{advice}: {escape(upgrade.unsettled[id])}"

    def broken_line(id: str) -> str:
        mended = (gated := run.results_of(new, GATED).get(id)) and gated.outcome == "holds"
        detail = run.results_of(new, STOCK)[id].detail
        fate = "Mended by the patches." if mended else f"**No patch mends it:** {escape(detail)}"
        return f"`{id}`: {escape(summaries[id])} {fate}"

    return _page(
        _heading(old, new),
        *_breakage(breakage),
        bullets("Drop, as these faults are gone:", [*map(patch_line, upgrade.drop)]),
        bullets("Keep:", [patch_line(patch.id) for patch in kept]),
        bullets("Add, for these new faults:", [*map(patch_line, upgrade.add)]),
        "" if upgrade.drop or upgrade.add else "There is no patch to drop or to add.",
        bullets("No longer true on stock:", [*map(broken_line, upgrade.broke)])
        or ("No scenario that held before is violated now." if run.scenarios else ""),
        bullets("Unsettled:", [*map(unsettled_line, upgrade.unsettled)]),
        *(models.blocks(found) if found else ()),
        *_closing(assessment),
        _extent(assessment, breakage),
    )


def describe_comparison(found: Findings, old: Target, new: Target) -> str:
    return _page(
        _heading(old, new),
        *models.blocks(found),
        escape(
            f"Stock, on {new.device}, with mlx {old.mlx or 'unknown'} and {new.mlx or 'unknown'}."
        ),
    )


def _heading(old: Target, new: Target) -> str:
    return f"## mlx-lm {escape(short(old.id))} to {escape(short(new.id))}"


def as_plain_text(markdown: str) -> str:
    """Of a page from here, in which all that is not our own markup is escaped."""
    return re.sub(r"\\(.)|`|\*\*|^## ", r"\1", markdown, flags=re.MULTILINE)


def _breakage(breakage: Breakage | None) -> list[str]:
    if breakage is None:
        return []
    return [
        bullets("**Your modules that stop importing:**", _by_cause(breakage.stopped_importing)),
        bullets("**Your tests that stop passing:**", _by_cause(breakage.stopped_passing)),
        bullets(
            "**Your lines that will raise:**",
            [escape(describe_finding(f)) for f in breakage.breaks],
        ),
        f"**Your lines to review: {breakage.review}.** `stopgap audit` lists them."
        if breakage.review
        else "",
        f"Findings that you have accepted: {breakage.accepted}." if breakage.accepted else "",
        bullets("Not checked, as they already fail:", _by_cause(breakage.unchecked)),
    ]


def _by_cause(causes: dict[str, str]) -> list[str]:
    groups = {
        cause: [name for name in causes if causes[name] == cause] for cause in causes.values()
    }
    more = {
        cause: f" and {len(names) - 3} more" * (len(names) > 3) for cause, names in groups.items()
    }
    return [escape(f"{', '.join(groups[cause][:3])}{more[cause]}: {cause}") for cause in groups]


def _extent(assessment: Assessment, breakage: Breakage | None) -> str:
    run = assessment.run
    ran = f"Checked: {len(run.patches)} patches and {len(run.scenarios)} scenarios"
    if breakage is None:
        return f"{ran}. Your own code was not: that needs `[tool.stopgap]`, and both targets."
    return (
        f"{ran}; of your project, the import of {breakage.modules} modules, "
        f"{breakage.tests} tests, and {breakage.files} files by the audit."
    )


def describe_news(assessment: Assessment, news: News) -> str:
    can_go = [f"`{id}`, once you require `{needs}`" for id, needs in news.can_go.items()]
    edits = [
        f"`{e.patch}`: from `{e.package}{e.old}` to `{e.package}{e.new}`" for e in news.gate_edits
    ]
    regressed = [
        f"`{id}` on {', '.join(where)}"
        + "".join(f", through {name} {first}" for name, first in news.caused_by.get(id, {}).items())
        for id, where in news.regressed.items()
    ]
    return _page(
        f"## New in mlx-lm: {', '.join(news.releases)}",
        bullets("Patches that can go:", can_go) or "No patch can go.",
        bullets("Gates to edit:", edits) or "No gate needs an edit.",
        bullets("Regressed:", regressed) or "Nothing regressed.",
        *_closing(assessment),
    )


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


def _closing(assessment: Assessment) -> list[str]:
    return [
        bullets("Notes:", [*map(escape, sentences.notes(assessment.run))]),
        bullets("Errors:", [*map(escape, sentences.errors(assessment.run))]),
        bullets("Needs action:", [*map(escape, sentences.actions(assessment))]),
        escape(sentences.setting(assessment.run)),
        *sentences.reuse(assessment.run),
    ]


def _page(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
