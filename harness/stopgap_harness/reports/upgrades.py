"""An upgrade, in words."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from stopgap_harness.audit.wording import describe_finding
from stopgap_harness.errors import Exit
from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.catalog import GATED, STOCK
from stopgap_harness.reports import groups, lead, models
from stopgap_harness.reports.changes import closing
from stopgap_harness.reports.outline import Section, code, joined, listing, paragraph, strong
from stopgap_harness.system.text import short, some
from stopgap_harness.upgrading.answer import Answer
from stopgap_harness.upgrading.patches import Upgrade
from stopgap_harness.upgrading.servers import Served

_REPLIES = {
    "same": "the replies are the same for",
    "changed": "they change for",
    "new": "new are",
    "stopped_loading": "these no longer load:",
    "unchecked": "not checked are",
}


def describe_upgrade(answer: Answer) -> list[Section]:
    """One screen, unless it is whole."""
    is_whole, assessment = answer.is_whole, answer.assessment
    moves = lead.what_moves(answer.names["to"], answer.moved)
    sections = [Section(f"{moves}. {_readiness(answer)}"), *lead.to_do(answer.todo, is_whole)]
    unchecked = [lead.not_checked(answer.unchecked, is_whole), *map(_log, answer.servers_not_run)]
    if assessment is None or any(each.trouble for each in assessment.run.targets):
        return [*sections, *unchecked]
    sections += lead.own_patches(assessment, is_whole)
    if is_whole:
        sections += [*_patches(assessment, answer.patches), *models.sections(answer.models)]
        return [
            *sections,
            *unchecked,
            *_counted(answer),
            *closing(assessment),
            _extent(answer, assessment),
        ]
    sections += [_our_patches(assessment, answer.patches), *_models(answer)]
    return [*sections, *unchecked, _extent(answer, assessment)]


def _readiness(answer: Answer) -> str:
    if answer.todo:
        return lead.readiness(answer.todo)
    if answer.assessment is None:
        return "Nothing that it needs has moved."
    has_accepted = answer.items or (answer.breakage and answer.breakage.accepted)
    nothing = "Nothing is left to do." if has_accepted else "Nothing was found that breaks."
    return {
        Exit.AS_DECLARED: nothing,
        Exit.ACTION_NEEDED: "Not ready: see below.",
    }.get(answer.exit_status, "No answer: not everything could be run.")


def _log(served: Served) -> Section:
    return listing("The end of your server's log:", map(code, served.old.log.splitlines()))


def _our_patches(assessment: Assessment, upgrade: Upgrade) -> Section:
    ours = [each.id for each in assessment.run.patches if not each.is_own]
    lists = {"drop": upgrade.drop, "add": upgrade.add, "check": upgrade.unsettled}
    named = {step: [id for id in ids if id in ours] for step, ids in lists.items()}
    parts = [f"{step} {', '.join(ids)}" for step, ids in named.items() if ids]
    parts += [f"keep {kept}"] if (kept := len({*upgrade.keep} & {*ours})) else []
    return paragraph(f"Our patches: {'; '.join(parts)}." if parts else "")


def _models(answer: Answer) -> list[Section]:
    """In full for those that set the exit status."""
    found, own = answer.models, answer.plan.project.models
    others = defaultdict(list)
    for each in found.replies:
        if each.model not in own and not any(e.model == each.model for e in found.speed):
            others[each.finding].append(each.model)
    words = "; ".join(f"{_REPLIES[finding]} {some(names, 4)}" for finding, names in others.items())
    named = found.only({e.model for e in found.replies} - {*chain(*others.values())})
    return [*models.sections(named), paragraph(words and f"Tiny models that you use: {words}.")]


def _counted(answer: Answer) -> list[Section]:
    coverage = answer.coverage
    return [
        listing(
            "Changed lines that ran with no difference:", map(describe_finding, coverage.ran_alike)
        ),
        listing("Changed lines in dead patches:", map(describe_finding, coverage.in_dead_patches)),
    ]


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

    def ours(ids: Iterable[str]) -> list[str]:
        return [id for id in ids if not run.patch(id).is_own]

    unsettled, drop, add = map(ours, (upgrade.unsettled, upgrade.drop, upgrade.add))
    kept = groups.in_order(run.patch(id) for id in ours(upgrade.keep) if id not in unsettled)

    def unsettled_line(id: str) -> str:
        advice = " (keep it for now)" if id in upgrade.keep else ""
        return joined(code(id), f"{advice}: {upgrade.unsettled[id]}")

    def broken_line(id: str) -> str:
        mended = (gated := run.results_of(new, GATED).get(id)) and gated.outcome == "holds"
        unmended = joined(strong("No patch mends it:"), f" {run.results_of(new, STOCK)[id].detail}")
        fate = "Mended by the patches." if mended else unmended
        return joined(code(id), f": {summaries[id]} ", fate)

    none_broke = "No scenario that held before is violated now." if run.scenarios else ""
    yield listing("Drop, as these faults are gone:", map(patch_line, drop))
    yield listing("Keep:", (patch_line(patch.id) for patch in kept))
    yield listing("Add, for these new faults:", map(patch_line, add))
    yield paragraph("" if upgrade.drop or upgrade.add else "There is no patch to drop or to add.")
    yield listing("No longer true on stock:", map(broken_line, upgrade.broke), none_broke)
    yield listing("Unsettled:", map(unsettled_line, unsettled))


def _extent(answer: Answer, assessment: Assessment) -> Section:
    if (own := answer.breakage) is None:
        return paragraph(
            "Your own code was not checked: run this in a project that requires mlx-lm."
        )
    device, coverage = assessment.run.targets[1].device, answer.coverage
    served = len(answer.started)
    ran = f"imported {own.modules} of your modules, ran {own.tests} of your tests"
    ran += f" and your server on {served} model{'s' * (served > 1)}" * bool(served)
    accepted = own.accepted + len(answer.items) - len(answer.todo)
    counts = {
        "ran with no difference, though other requests may show one": len(coverage.ran_alike),
        "never ran": coverage.not_reached,
        "lie in dead patches": len(coverage.in_dead_patches),
    }
    lines = "; ".join(f"{count} {words}" for words, count in counts.items() if count)
    where = "Metal" if device == "metal" else "the CPU, not Metal"
    where = "a stand-in for a Mac, not Metal" if assessment.run.is_rehearsal else where
    sentences = [
        f"On {where}: {ran}, and read {own.files} files.",
        "Its questions about the GPU got stand-in answers." * bool(served and device == "cpu"),
        lines and f"Of the lines that upstream's changes touch, {lines}.",
        f"Findings that you have accepted: {accepted}." * bool(accepted),
    ]
    more = []
    if any(each.seen == "read" for each in answer.todo):
        more = [
            " Upstream's diffs: ",
            code(shlex.join(["stopgap", "audit", ".", *_ends(assessment), "--diff"])),
        ]
    return paragraph(joined(" ".join(filter(None, sentences)), *more))


def _ends(assessment: Assessment) -> list[str]:
    return [each.requested or each.id for each in assessment.run.targets]
