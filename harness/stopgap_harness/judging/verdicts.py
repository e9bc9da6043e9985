"""From a run's evidence to the verdict on a patch on one target."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from packaging.version import Version

from stopgap_harness.judging import inputs
from stopgap_harness.judging.evidence import Evidence
from stopgap_harness.judging.lines import in_words
from stopgap_harness.judging.notes import never_violated
from stopgap_harness.judging.own_tests import from_tests
from stopgap_harness.judging.rules import RULES, VerdictName
from stopgap_harness.judging.scenarios import from_scenarios
from stopgap_harness.records.catalog import Arm, PatchInfo, ScenarioInfo
from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target
from stopgap_harness.records.upstream import UpstreamState
from stopgap_harness.targets.releases import PINNED

_RULE_FOR = {rule.shows: rule for rule in RULES}
_PLAINEST_FIRST = ("scenario", "test", "input")
_UNCONFIRMED = "these results come from partial runs: run it again to confirm"


@dataclass(frozen=True)
class Verdict:
    target: str
    patch: str
    verdict: VerdictName
    gate: bool
    reason: str
    device: str | None = None
    inputs: int = 0  # How many generated inputs were compared.
    fault_gone: bool = False  # A harmful patch can go too, if stock is right without it.
    kept_because: str | None = None  # Why it must stay all the same.
    no_answer: bool = False  # The run tried to judge it, and could not.
    upstream: UpstreamState | None = None  # What became of the code that it replaces.
    unaccounted: tuple[str, ...] = ()  # The lines that alone keep it from going.

    @property
    def can_go(self) -> bool:
        return self.fault_gone and not self.kept_because


def verdicts_on(run: Run, patch: PatchInfo) -> list[Verdict]:
    """The patch's verdicts, oldest release first."""
    return [verdict_on(run, patch, target) for target in run.targets_by_release()]


def verdict_on(run: Run, patch: PatchInfo, target: Target) -> Verdict:
    """The only place where a verdict is decided."""
    evidence = evidence_on(run, patch, target)
    if _shows_it_gone(evidence):
        evidence = _by_rule([*_before_a_drop(run, patch, target), *evidence])
    rule = _RULE_FOR[evidence[0].shows]
    name, reason = rule.verdict, _reason(evidence)
    if patch.feature and name in ("needed", "droppable"):  # Nothing can show that it is unwanted.
        is_of_scenarios = (evidence[0].source, name) == ("scenario", "droppable")
        found = evidence[0].reason if is_of_scenarios else "it harms none of the tests that ran"
        name, reason = "feature", f"a feature, and {found}"
    is_gone = _shows_it_gone(evidence) and not patch.feature
    comparison, account = run.comparison(target, patch), run.account(target, patch)
    deciding = [evidence[0], *(each for each in evidence if each.reason == _UNCONFIRMED)]
    is_too_much = any(each.shows == "something else" for each in evidence)
    return Verdict(
        target.id,
        patch.id,
        name,
        patch.id in target.gates_on,
        reason,
        target.device,
        inputs=comparison.inputs if comparison else 0,
        fault_gone=is_gone,
        kept_because=_kept_because(run, patch, target) if is_gone else None,
        no_answer=any(_RULE_FOR[each.shows].no_answer for each in deciding),
        unaccounted=account.unaccounted if account and is_too_much else (),
        upstream=target.upstream[patch.id].state if patch.id in target.upstream else None,
    )


def evidence_on(run: Run, patch: PatchInfo, target: Target) -> list[Evidence]:
    """In the order of the rules, so the first decides."""
    found = [*_of_setup(run, patch, target)]
    if patch.scenarios:
        found += from_scenarios(run, patch, target)
    elif comparison := run.comparison(target, patch):
        found += inputs.alone(comparison, has_an_account=bool(run.account(target, patch)))
    for each in run.served:
        if (each.target, each.patch) == (target.id, patch.id):
            found += inputs.alone(each, has_an_account=bool(run.account(target, patch)))
    found += from_tests(run, patch, target)
    if not found and patch.tests:
        return [Evidence("test", "not run", "its tests were not run")]
    return _by_rule(found) or [Evidence("setup", "no test", "it names no test and no scenario")]


def fault_on(run: Run, patch: PatchInfo, target: Target) -> Evidence | None:
    """The evidence that the target has the patch's fault, whatever the patch does about it."""
    seen = [each for each in evidence_on(run, patch, target) if each.fault]
    return min(seen, key=lambda each: _PLAINEST_FIRST.index(each.source), default=None)


def _of_setup(run: Run, patch: PatchInfo, target: Target) -> Iterator[Evidence]:
    if patch.is_source_only:
        yield Evidence("setup", "source only", "it names no `install`, so only its source was read")
    arms = (run.results_of(target, arm) for arm in (patch.baseline, Arm("forced", patch.id)))
    results = (each[id] for each in arms for id in patch.scenarios if id in each)
    if trouble := target.trouble or next((r.detail for r in results if r.outside_trouble), None):
        yield Evidence("machine", "could not run", trouble)
    if cause := target.install_errors.get(patch.id):
        yield Evidence("setup", "could not run", f"it could not be installed: {cause}")


def _before_a_drop(run: Run, patch: PatchInfo, target: Target) -> Iterator[Evidence]:
    """The checks that a run makes only once it has found the fault gone."""
    account = run.account(target, patch)
    if account and (patch.feature or _kept_because(run, patch, target)):
        account = None
    if patch.id in target.unconfirmed or (account and not account.is_made):
        yield Evidence("setup", "doubt", _UNCONFIRMED)
    elif account and account.error:
        yield Evidence("setup", "doubt", f"its steps could not be followed: {account.error}")
    elif account and account.unaccounted:
        reason = f"the fault is gone, but no input or test needs {in_words(account.unaccounted)}"
        yield Evidence("step", "something else", reason)


def _by_rule(evidence: Sequence[Evidence]) -> list[Evidence]:
    return sorted(evidence, key=lambda each: RULES.index(_RULE_FOR[each.shows]))


def _shows_it_gone(evidence: Sequence[Evidence]) -> bool:
    shown = {each.shows for each in evidence}
    return "no fault" in shown and not any(_RULE_FOR[each].bars_a_drop for each in shown)


def _reason(evidence: Sequence[Evidence]) -> str:
    """That of the first. Where it takes every source to agree, what each one says."""
    first = evidence[0]
    if first.shows == "no fault":
        told = [each for each in evidence if each.shows in ("no fault", "only installation")]
    elif (
        first.source not in ("machine", "setup", "step")
        and _RULE_FOR[first.shows].verdict == "inconclusive"
    ):
        is_test = first.source == "test"
        told = [first, *[each for each in evidence if (each.source == "test") != is_test][:1]]
    else:
        told = [first]
    return "; ".join(each.reason for each in told)


def is_unproven(run: Run, patch: PatchInfo) -> bool:
    """Whether this is a project's own patch, whose fault the run has seen nowhere."""
    if not patch.can_be_run or patch.feature or {*patch.scenarios} - {*never_violated(run)}:
        return False
    # Inputs are drawn around the scenarios, so they are no proof where those never failed.
    sources = ("test",) if patch.scenarios else ("test", "input")
    evidence = (each for target in run.targets for each in evidence_on(run, patch, target))
    return not any(each.shows == "mended fault" and each.source in sources for each in evidence)


def _kept_because(run: Run, patch: PatchInfo, target: Target) -> str | None:
    """Whoever requires this release or a later one may get one that has the fault."""
    if is_unproven(run, patch):
        return f"none of its {'tests' if patch.tests else 'scenarios'} was seen to fail"
    if target.kind != "release":
        return None
    in_order = run.targets_by_release()
    earlier = [*takewhile(lambda each: each.id != target.id, in_order)]
    passed = [each for each in earlier if each.kind != "release" or not target.is_before(each)]
    others = [each for each in in_order if each not in passed and not each.is_before(target)]
    seen = {each: found for each in others if (found := fault_on(run, patch, each))}
    # What only inputs find on a fork keeps the patch there, and says nothing of the releases.
    later = [t.id for t, found in seen.items() if t.kind == "release" or found.source != "input"]
    declared = declared_after(run.scenarios_of(patch), str(target.mlx_lm), target.version_of)
    later += [release for release in declared if all(each.id != release for each in run.targets)]
    return f"{later[0]} has its fault" if later else None


def declared_after(
    scenarios: Sequence[ScenarioInfo], release: str, version_of: Callable[[str], str | None]
) -> list[str]:
    """The later pinned releases that are declared to have a fault that this one lacks."""
    # A declaration that is wrong about this release says nothing of later ones.
    declared = [s for s in scenarios if not s.is_declared_faulty(version_of(s.package))]
    return [
        later
        for later, mlx in PINNED.items()
        if Version(later) > Version(release)
        if any(s.is_declared_faulty({"mlx-lm": later, "mlx": mlx}.get(s.package)) for s in declared)
    ]


def predates_the_fault(run: Run, patch: PatchInfo, target: Target) -> bool:
    """Whether this release is older than the first that has the patch's fault."""
    if target.kind != "release":
        return False
    for release in run.targets_by_release():
        if release.kind == "release" and fault_on(run, patch, release):
            return target.is_before(release)
    declared = [each for each in run.scenarios_of(patch) if each.faulty_in]
    return bool(declared) and all(each.begins_after(target) for each in declared)
