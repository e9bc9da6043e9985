"""What a run means for its reader: what needs action, what stays open, and the exit status."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stopgap_harness.errors import Exit
from stopgap_harness.judging.advice import Advice, advise
from stopgap_harness.judging.evidence import Evidence
from stopgap_harness.judging.history import Moment
from stopgap_harness.judging.verdicts import (
    Verdict,
    evidence_on,
    is_unproven,
    predates_the_fault,
    verdicts_on,
)
from stopgap_harness.records.benchmarks import Comparison
from stopgap_harness.records.catalog import GATED, STOCK, ScenarioInfo
from stopgap_harness.records.hunts import Hunt
from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target

NOT_AFFECTED = "not affected"


@dataclass(frozen=True)
class Action:
    target: str
    kind: str
    subject: str  # A patch or a scenario.
    message: str

    @property
    def is_about_patch(self) -> bool:
        return self.kind.startswith(("gate_", "patch_"))


@dataclass(frozen=True)
class OpenFault:
    target: str
    scenario: str


@dataclass(frozen=True)
class Assessment:
    run: Run
    verdicts: dict[str, list[Verdict]]  # By patch, oldest release first.
    advice: dict[str, Advice]  # By patch.
    actions: list[Action]
    open_faults: list[OpenFault]
    history: Sequence[Moment] = ()  # Of the stored runs that were merged into this one.
    report: Path | None = None  # Its Markdown file, once it is saved.
    unsaved: str | None = None  # Why it could not be.

    def verdict(self, patch_id: str, target: Target) -> Verdict:
        return next(each for each in self.verdicts[patch_id] if each.target == target.id)

    def lead(self, verdict: Verdict) -> Evidence:
        """The evidence that decided it."""
        return evidence_on(
            self.run, self.run.patch(verdict.patch), self.run.target(verdict.target)
        )[0]

    def reading(self, verdict: Verdict) -> str:
        """The verdict for people: "not affected" on a release from before the fault."""
        patch, target = self.run.patch(verdict.patch), self.run.target(verdict.target)
        if verdict.verdict == "droppable" and predates_the_fault(self.run, patch, target):
            return NOT_AFFECTED
        return verdict.verdict

    @property
    def exit_status(self) -> Exit:
        if self.actions or self.run.todo:
            return Exit.ACTION_NEEDED
        is_cut_short = self.unsaved or self.run.outside_troubles
        return Exit.NO_ANSWER if is_cut_short or self._lacks_an_answer() else Exit.AS_DECLARED

    @property
    def may_be_our_fault(self) -> bool:
        """Whether there is an error, or something of ours is not as we declare it on a release."""
        run = self.run
        ours = {p.id for p in run.patches if not p.is_own} | {
            s.id for s in run.scenarios if not s.own
        }
        releases = {target.id for target in run.targets if target.kind == "release"}
        uninstalled = {id for target in run.targets for id in target.install_errors}
        # A project's own tests and installers say for themselves what is wrong.
        theirs = uninstalled | {p.id for p in run.patches if p.tests or not p.scenarios}
        verdicts = [each for row in self.verdicts.values() for each in row]
        theirs |= {v.patch for v in verdicts if v.verdict == "not_applicable" and v.no_answer}
        theirs |= {v.patch for v in verdicts if self.lead(v).shows == "could not run"}
        return (
            self._lacks_an_answer(apart_from=theirs)
            or any(r.patch not in uninstalled for r in run.errors)
            or any(each.subject in ours and each.target in releases for each in self.actions)
        )

    def _lacks_an_answer(self, apart_from: Collection[str] = ()) -> bool:
        run = self.run
        rows = [row for patch, row in self.verdicts.items() if patch not in apart_from]
        return (
            any(r.arm in ("stock", "off") and r.patch not in apart_from for r in run.errors)
            or any(each.no_answer for row in rows for each in row)
            or any(side.error for side in (run.bench.sides if run.bench else ()))
            or any(e.error and not e.outside_trouble for e in run.throughput_comparisons)
            or any(hunt.incomplete for hunt in run.hunts)
        )


def assess(run: Run) -> Assessment:
    verdicts = {patch.id: verdicts_on(run, patch) for patch in run.patches}
    all_verdicts = [verdict for row in verdicts.values() for verdict in row]
    actions = [action for verdict in all_verdicts for action in _gate_actions(run, verdict)]
    open_faults: list[OpenFault] = []
    for target in run.targets_by_release():
        actions += _declaration_actions(run, target)
        actions += _gated_arm_actions(run, target, all_verdicts)
        open_faults += _open_faults(run, target, all_verdicts)
    for server in run.servers():
        actions += _server_actions(run, server)
    actions += [action for hunt in run.hunts for action in _discoveries(hunt)]
    # An upgrade's advice is about TO, even if that is the older release.
    way = [each.id for each in (run.targets if run.moved else run.targets_by_release())]
    advice = {
        each.id: advise(run, each, sorted(verdicts[each.id], key=lambda v: way.index(v.target)))
        for each in run.patches
    }
    return Assessment(run, verdicts, advice, actions, open_faults)


def slowdown(slow: Comparison) -> Action:
    what = f"{slow.metric} for {slow.variant} at batch {slow.batch}"
    message = f"{what} is {1 - slow.ratio:.0%} slower than on {slow.against}"
    return Action(slow.side, "slower", slow.metric, message)


def _discoveries(hunt: Hunt) -> list[Action]:
    message = "the hunt has findings that no scenario covers: run their scripts"
    return [Action(hunt.target, "new_findings", "hunt", message)] if hunt.new else []


_GATE_TROUBLE = {
    ("needed", False): ("gate_too_narrow", "is needed but its gate is off: widen {gate}"),
    ("droppable", True): ("gate_too_wide", "is not needed but its gate is on: narrow {gate}"),
    ("ineffective", True): ("patch_ineffective", "is ineffective and its gate is on: mend it"),
    ("harmful", True): (
        "patch_harmful",
        "is harmful and its gate is on: mend it, or narrow {gate}",
    ),
}


def _gate_actions(run: Run, verdict: Verdict) -> Iterator[Action]:
    if trouble := _GATE_TROUBLE.get((verdict.verdict, verdict.gate)):
        (kind, words), patch = trouble, run.patch(verdict.patch)
        if verdict.verdict == "droppable" and is_unproven(run, patch):
            words = "is not shown to be needed: add a target that has its fault, or a test of it"
        words = words.format(gate="its `affects`" if patch.is_own else "the gate")
        yield Action(verdict.target, kind, patch.id, f"{patch.id} {words} ({verdict.reason})")


def _declaration_actions(run: Run, target: Target) -> Iterator[Action]:
    stock = run.results_of(target, STOCK)
    for scenario in run.scenarios:
        if (result := stock.get(scenario.id)) is None or scenario.may_fail_on(target):
            continue
        declared = _is_declared(scenario, target)
        if result.outcome == "violated" and not declared:
            message = (
                f"{scenario.id} is violated, but not declared faulty here: add this release to "
                f"its faulty_in, in {scenario.file} ({result.detail})"
            )
            yield Action(target.id, "undeclared_fault", scenario.id, message)
        elif result.outcome == "holds" and declared and target.kind == "release":
            message = f"{scenario.id} holds, but is declared faulty here: narrow its faulty_in"
            yield Action(target.id, "fault_gone", scenario.id, message)


def _gated_arm_actions(run: Run, target: Target, verdicts: list[Verdict]) -> Iterator[Action]:
    stock = run.results_of(target, STOCK)
    relied_on = {
        v.patch for v in verdicts if (v.target, v.verdict, v.gate) == (target.id, "needed", True)
    }
    to_be_mended = {id for patch in run.patches if patch.id in relied_on for id in patch.scenarios}
    for id, gated in run.results_of(target, GATED).items():
        if gated.outcome == "holds" or gated.outside_trouble or id not in stock:
            continue
        if stock[id].outcome == "holds":
            message = f"{id} holds on stock and fails after apply() ({gated.detail})"
            yield Action(target.id, "gated_regression", id, message)
        elif stock[id].outcome == "violated" and id in to_be_mended:
            message = f"{id} holds with its patch alone and fails after apply() ({gated.detail})"
            yield Action(target.id, "gated_unmended", id, message)


def _server_actions(run: Run, server: Target) -> Iterator[Action]:
    for id, result in run.results_of(server, STOCK).items():
        if result.outcome == "violated":
            yield Action(server.id, "nonconforming", id, f"{id} is violated ({result.detail})")


def _is_declared(scenario: ScenarioInfo, target: Target) -> bool:
    if not _has_true_version(scenario, target):
        return scenario.faulty_in is not None
    return scenario.is_declared_faulty(target.version_of(scenario.package))


def _has_true_version(scenario: ScenarioInfo, target: Target) -> bool:
    return target.kind == "release" or scenario.package != "mlx-lm"


def _open_faults(run: Run, target: Target, verdicts: list[Verdict]) -> list[OpenFault]:
    unfit = ("ineffective", "harmful")
    given_up = {
        v.patch for v in verdicts if v.target == target.id and v.verdict in unfit and not v.gate
    }
    fixes = [patch for patch in run.patches if patch.id not in given_up and not patch.feature]
    covered = {id for patch in fixes for id in patch.scenarios}
    declared = {
        each.id for each in run.scenarios if _is_declared(each, target) or each.may_fail_on(target)
    }
    return [
        OpenFault(target.id, id)
        for id, result in run.results_of(target, STOCK).items()
        if result.outcome == "violated" and id in declared - covered
    ]


def newly_violated(run: Run, old: Target, new: Target) -> list[str]:
    before = run.results_of(old, STOCK)
    return [
        id
        for id, result in run.results_of(new, STOCK).items()
        if result.outcome == "violated" and id in before and before[id].outcome == "holds"
    ]
