"""A comparison, a bisection and the news from upstream, in words."""

from stopgap_harness.compare.findings import Findings
from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.targets import Target
from stopgap_harness.reports import models, sentences
from stopgap_harness.reports.outline import Section, code, joined, listing, paragraph
from stopgap_harness.system.text import printable, short
from stopgap_harness.tracking.bisect import Bisection
from stopgap_harness.tracking.watch import News

_CHANGES = {"fixed": "was fixed", "slower": "became slower", "faster": "became faster"}


def describe_comparison(found: Findings, old: Target, new: Target) -> list[Section]:
    versions = f"{old.mlx or 'unknown'} and {new.mlx or 'unknown'}"
    setting = paragraph(f"Stock, on {new.device}, with mlx {versions}.")
    return [_heading(old, new), *models.sections(found), setting]


def _heading(old: Target, new: Target) -> Section:
    return Section(f"mlx-lm {short(old.id)} to {short(new.id)}")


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
        *closing(assessment),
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


def closing(assessment: Assessment) -> list[Section]:
    run = assessment.run
    return [
        listing("Notes:", sentences.notes(run)),
        listing("Errors:", sentences.errors(run)),
        listing("Needs action:", sentences.actions(assessment)),
        *map(paragraph, [sentences.setting(run), *sentences.reuse(run)]),
    ]
