"""Findings in plain words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from stopgap_harness.findings import Findings
from stopgap_harness.notes import is_unproven, notes_on
from stopgap_harness.reports.text import short
from stopgap_harness.results import STOCK, Arm, Run, Target
from stopgap_harness.verdicts import Verdict, VerdictName

Key = TypeVar("Key")


def conditions(run: Run, target: Target) -> str:
    """All that must be alike for results to stand in one verdict."""
    equipment = [run.model or "the built-in models", *sorted(target.extra_requirements)]
    device = f"a stand-in for {target.device}" if run.is_rehearsal else target.device
    return f"{device} ({target.platform}) with {_listed(equipment)}"


def setting(run: Run) -> str:
    """Where the verdicts come from, and so what they can speak for."""
    if not run.targets_by_release():
        return "Run against a server at a URL, on whichever device it uses."
    newest = run.targets_by_release()[-1]
    releases = [target.mlx_lm for target in run.targets_by_release() if target.kind == "release"]
    reach = f", up to mlx-lm {releases[-1]}" if releases else ""
    parts = [f"Run on {conditions(run, newest)}{reach}."]
    parts += [_origin(target) for target in run.targets if target.commit]
    interpreters = [target for target in run.targets if target.kind == "interpreter"]
    parts += [f"{each.id} has an mlx-lm that calls itself {each.mlx_lm}." for each in interpreters]
    if newest.device != "metal" or run.is_rehearsal:
        parts.append("This is not a Metal result.")
    return " ".join(parts)


def _origin(target: Target) -> str:
    changes = ", with uncommitted changes" * target.uncommitted
    return f"{target.requested or target.id} was commit {target.commit}{changes}."


def moment(started: str) -> str:
    return f"{started[:19].replace('T', ' ')} UTC"


def advice(findings: Findings, patch: str) -> str:
    """One sentence that answers "can I drop this patch?"."""
    verdicts = findings.verdicts[patch]

    (package,) = (each.package for each in findings.run.patches if each.id == patch)
    targets = {target.id: target for target in findings.run.targets}

    def label(target: str) -> str:
        version = targets[target].version_of(package)
        return target if package == "mlx-lm" else f"{target} (with {package} {version})"

    def on(name: VerdictName) -> str:
        return _listed([label(verdict.target) for verdict in verdicts if verdict.verdict == name])

    clauses = [f"{name} on {on(name)}" for name in ("needed", "ineffective", "harmful") if on(name)]
    if release := findings.drop_from[patch]:
        version = targets[release].version_of(package)
        needs = release if package == "mlx-lm" else f"{package} {version}"
        clauses.append(f"drop it once you require {needs}")
        unreleased = [v for v in verdicts if targets[v.target].kind != "release"]
        if still := [v.target for v in unreleased if v.verdict == "needed"]:
            clauses.append(f"keep it on {_listed(still)}")
    elif verdicts[-1].verdict == "needed":
        clauses.append("keep it")
    elif on("droppable"):
        doubt = ", but none of its scenarios was seen to fail" * is_unproven(findings.run, patch)
        clauses.append(f"not needed on {on('droppable')}{doubt}")
    if on("feature"):
        clauses.append(f"a feature, with no harm seen on {on('feature')}")
    clauses += _unanswered(verdicts)
    clauses = clauses or [f"does not apply to {on('not_applicable')}"]
    return f"{patch}: {'; '.join(clauses)}."


def actions(findings: Findings) -> list[str]:
    groups = _grouped((action.message, action.target) for action in findings.actions)
    return [f"On {_listed(targets)}: {message}." for message, targets in groups.items()]


def open_faults(findings: Findings) -> list[str]:
    groups = _grouped((fault.scenario, fault.target) for fault in findings.open_faults)
    return [f"{scenario} on {_listed(targets)}" for scenario, targets in groups.items()]


def notes(run: Run) -> list[str]:
    groups = _grouped((note.message, note.target or "") for note in notes_on(run))
    return [
        f"{f'On {_listed(on)}: ' if any(on) else ''}{message}." for message, on in groups.items()
    ]


def changes(run: Run) -> list[str]:
    """What a project's own patches did to mlx-lm."""
    own = {patch.id for patch in run.patches if patch.install}
    groups = _grouped(
        ((id, ", ".join([*each.replaced, *(f"{name} (new)" for name in each.added)])), target.id)
        for target in run.targets_by_release()
        for id, each in target.changes.items()
        if id in own and each.replaced
    )
    return [f"{id} on {_listed(targets)}: {names}" for (id, names), targets in groups.items()]


def left_out(run: Run) -> list[str]:
    """Why scenarios say nothing of a server at a URL."""
    groups = _grouped(
        ((server.id, result.detail), result.scenario)
        for server in run.servers()
        for result in run.results_of(server, STOCK).values()
        if result.outcome == "not_applicable"
    )
    return [f"{_listed(ids)} on {server}: {why}" for (server, why), ids in groups.items()]


def violations(run: Run) -> list[str]:
    groups = _grouped(
        ((result.scenario, result.detail), f"{result.target} {Arm(result.arm, result.patch)}")
        for result in run.all_results
        if result.outcome == "violated"
    )
    return [
        f"{id} ({', '.join(where)}): {detail}" for (id, detail), where in sorted(groups.items())
    ]


def errors(run: Run) -> list[str]:
    """One line per cause: a worker that cannot start gives every scenario the same error."""
    groups = _grouped(
        ((result.target, Arm(result.arm, result.patch), result.detail), result.scenario)
        for result in run.all_results
        if result.outcome == "error"
    )
    return [
        f"{short(target)} {arm}, {_listed(ids if len(ids) <= 3 else [f'{len(ids)} scenarios'])}: "
        + detail
        for (target, arm, detail), ids in groups.items()
    ]


def _unanswered(verdicts: Sequence[Verdict]) -> list[str]:
    groups = _grouped((v.reason, v.target) for v in verdicts if v.verdict == "inconclusive")
    return [f"no answer on {_listed(targets)} ({reason})" for reason, targets in groups.items()]


def _grouped(pairs: Iterable[tuple[Key, str]]) -> dict[Key, list[str]]:
    groups = defaultdict(list)
    for key, member in pairs:
        groups[key].append(member)
    return groups


def _listed(names: Sequence[str]) -> str:
    return short(" and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])))
