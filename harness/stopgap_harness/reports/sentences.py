"""Assessment in plain words."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TypeVar

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.judging.notes import notes_on
from stopgap_harness.records.catalog import STOCK, Arm
from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target
from stopgap_harness.running.options import option_words
from stopgap_harness.system.text import short

Key = TypeVar("Key")


def conditions(run: Run, target: Target, chip: str | None = None) -> str:
    """All that must be alike for results to stand in one verdict. The chip need not be."""
    equipment = [run.model or "the built-in models", *sorted(target.extra_requirements)]
    device = f"a stand-in for {target.device}" if run.is_rehearsal else target.device
    machine = f"{target.platform}, {chip}" if chip else target.platform
    return f"{device} ({machine}) with {listed(equipment)}"


def setting(run: Run) -> str:
    """Where the verdicts come from, and so what they can speak for."""
    if not run.targets_by_release():
        return "Run against a server at a URL, on whichever device it uses."
    newest = run.targets_by_release()[-1]
    releases = [target.mlx_lm for target in run.targets_by_release() if target.kind == "release"]
    reach = f", up to mlx-lm {releases[-1]}" if releases else ""
    chips = sorted({target.device_name for target in run.targets if target.device_name})
    parts = [f"Run on {conditions(run, newest, listed(chips))}{reach}."]
    parts += [_origin(target) for target in run.targets if target.commit]
    interpreters = [target for target in run.targets if target.kind == "interpreter"]
    parts += [f"{each.id} has an mlx-lm that calls itself {each.mlx_lm}." for each in interpreters]
    if newest.device != "metal" or run.is_rehearsal:
        parts.append("This is not a Metal result.")
    return " ".join(parts)


def reuse(run: Run) -> list[str]:
    words = f"{run.reused} results were reused from earlier runs; --fresh reuses none."
    return [words] if run.reused else []


def _origin(target: Target) -> str:
    changes = ", with uncommitted changes" if target.uncommitted else ""
    return f"{target.requested or target.id} was commit {target.commit}{changes}."


def command(run: Run, target: Target, *selection: str) -> str:
    """The one that repeats a part of the run."""
    name = f"git:{target.id}" if target.kind == "commit" else target.id
    words = ["stopgap", "run", *option_words("-t", name), *selection, "--device", target.device]
    words += option_words("--repo", target.repository)
    words += [word for each in target.extra_requirements for word in ("--with", each)]
    return shlex.join(words + option_words("--model", run.model))


def moment(started: str) -> str:
    return f"{started[:19].replace('T', ' ')} UTC"


def actions(assessment: Assessment) -> list[str]:
    groups = grouped((action.message, action.target) for action in assessment.actions)
    return [f"On {listed(targets)}: {message}." for message, targets in groups.items()]


def stretches(run: Run, ids: Sequence[str]) -> str:
    """Name these targets, with "A to C" for three or more releases that follow each other."""
    names = []
    in_order = [*run.targets_by_release(), *run.servers()]
    for (is_among, kind), group in groupby(in_order, lambda each: (each.id in ids, each.kind)):
        stretch = [target.id for target in group if is_among]
        is_long = kind == "release" and len(stretch) > 2
        names += [f"{stretch[0]} to {stretch[-1]}"] if is_long else stretch
    return listed(names)


def notes(run: Run) -> list[str]:
    groups = grouped((note.message, note.target or "") for note in notes_on(run))
    return [
        f"{f'On {listed(on)}: ' if any(on) else ''}{message}." for message, on in groups.items()
    ]


def changes(run: Run) -> list[str]:
    """What a project's own patches did to mlx-lm."""
    own = {patch.id for patch in run.patches if patch.is_own}
    groups = grouped(
        ((id, ", ".join([*each.replaced, *(f"{name} (new)" for name in each.added)])), target.id)
        for target in run.targets_by_release()
        for id, each in run.changes_on(target).items()
        if id in own and each.replaced
    )
    return [f"{id} on {listed(targets)}: {names}" for (id, names), targets in groups.items()]


def findings(assessment: Assessment) -> list[str]:
    """The verdicts that generated inputs decided, where no row and no action tells that."""
    told = {(each.subject, each.target) for each in assessment.actions if each.is_about_patch}
    return [
        f"{verdict.patch} on {short(verdict.target)}: {verdict.reason}."
        for patch in assessment.run.patches
        for verdict in assessment.verdicts[patch.id]
        if verdict.verdict in ("needed", "harmful") and assessment.lead(verdict).source == "input"
        if not (patch.is_own or (patch.id, verdict.target) in told)
    ]


def harmless(assessment: Assessment) -> list[str]:
    """The needed patches that were tried for harm."""
    groups = grouped(
        ((verdict.patch, verdict.inputs), verdict.target)
        for row in assessment.verdicts.values()
        for verdict in row
        if verdict.verdict == "needed" and verdict.inputs
    )
    run = assessment.run
    return [f"{id} on {stretches(run, on)}: {count} inputs" for (id, count), on in groups.items()]


def grounds(assessment: Assessment) -> list[str]:
    """What each `droppable` rests on."""
    groups = grouped(
        ((verdict.patch, verdict.reason), verdict.target)
        for row in assessment.verdicts.values()
        for verdict in row
        if assessment.reading(verdict) == "droppable"
    )
    run = assessment.run
    return [f"{id} on {stretches(run, on)}: {reason}." for (id, reason), on in groups.items()]


def idle_tests(run: Run) -> list[str]:
    """A project's tests that show nothing. pytest's own summary would show a skip as green."""
    groups = grouped(
        ((test.patch, test.target, test.off, test.on), test.test)
        for test in run.tests
        if test.shows == "nothing"
    )
    return [
        f"{_few(tests, '{} tests')} of {patch} on {short(target)}: "
        + (f"off and on, {on}" if off == on else f"off, {off}; on, {on}")
        for (patch, target, off, on), tests in groups.items()
    ]


def left_out(run: Run) -> list[str]:
    """Why scenarios say nothing of a server at a URL."""
    groups = grouped(
        ((server.id, result.detail), result.scenario)
        for server in run.servers()
        for result in run.results_of(server, STOCK).values()
        if result.outcome == "not_applicable"
    )
    return [f"{listed(ids)} on {server}: {why}" for (server, why), ids in groups.items()]


def violations(run: Run) -> list[str]:
    groups = grouped(
        ((result.scenario, result.detail), f"{result.target} {Arm(result.arm, result.patch)}")
        for result in run.all_results
        if result.outcome == "violated"
    )
    return [
        f"{id} ({', '.join(where)}): {detail}" for (id, detail), where in sorted(groups.items())
    ]


def errors(run: Run) -> list[str]:
    """One line per cause: a worker that cannot start gives every scenario the same error."""
    failed = run.errors
    lines = [f"{stretches(run, on)}: {trouble}" for trouble, on in run.outside_troubles.items()]
    for detail in dict.fromkeys(result.detail for result in failed):
        alike = [result for result in failed if result.detail == detail]
        targets = stretches(run, [each.target for each in alike])
        arms = _few([str(Arm(each.arm, each.patch)) for each in alike], "in {} arms")
        scenarios = _few([each.scenario for each in alike], "{} scenarios")
        lines.append(f"{targets} {arms}, {scenarios}: {detail}")
    return lines + [
        f"{short(each.target)} throughput, {each.error}"
        for each in run.throughput_comparisons
        if each.error and not each.outside_trouble
    ]


def _few(names: Sequence[str], count: str) -> str:
    distinct = list(dict.fromkeys(names))
    return listed(distinct) if len(distinct) <= 3 else count.format(len(distinct))


def grouped(pairs: Iterable[tuple[Key, str]]) -> dict[Key, list[str]]:
    groups = defaultdict(list)
    for key, member in pairs:
        groups[key].append(member)
    return groups


def listed(names: Sequence[str]) -> str:
    return short(" and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])))
