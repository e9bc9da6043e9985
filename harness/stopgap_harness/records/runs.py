"""The facts that a run gathers. Verdicts and reports are worked out from these alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from packaging.version import Version

from stopgap_harness.records.accounts import Account
from stopgap_harness.records.benchmarks import Bench, Throughput, ThroughputComparison
from stopgap_harness.records.catalog import Arm, ArmName, PatchInfo, ScenarioInfo
from stopgap_harness.records.comparisons import InputComparison
from stopgap_harness.records.hunts import Hunt
from stopgap_harness.records.own_tests import OwnTest
from stopgap_harness.records.targets import Changes, Target
from stopgap_harness.records.todo import Item
from stopgap_harness.records.tracks import Track

Outcome = Literal["holds", "violated", "not_applicable", "error"]


@dataclass(frozen=True)
class Result:
    target: str
    scenario: str
    arm: ArmName
    patch: str | None
    outcome: Outcome
    detail: str = ""
    metrics: dict[str, Any] = field(default_factory=dict)
    log: str = ""
    seconds: float = field(default=0, compare=False)  # For JUnit. No verdict reads it.
    outside_trouble: bool = False  # An error of the machine or the environment, not of the code.


@dataclass(frozen=True)
class Run:
    started: str
    model: str | None  # The weights given with --model.
    targets: tuple[Target, ...]
    patches: tuple[PatchInfo, ...]
    scenarios: tuple[ScenarioInfo, ...]
    results: tuple[Result, ...]
    # Of scenarios that were not selected, but had to run before a patch could be called droppable.
    supporting_results: tuple[Result, ...] = ()
    bench: Bench | None = None
    hunts: tuple[Hunt, ...] = ()
    throughput: tuple[Throughput, ...] = ()
    throughput_comparisons: tuple[ThroughputComparison, ...] = ()
    host: str | None = None  # The machine and the harness that made it.
    comparisons: tuple[InputComparison, ...] = ()
    tests: tuple[OwnTest, ...] = ()
    tracks: tuple[Track, ...] = ()
    reused: int = 0  # How many of its results were remembered from earlier runs.
    accounts: tuple[Account, ...] = ()
    served: tuple[InputComparison, ...] = ()  # Sessions of a project's server, on and off.
    bypassed: dict[str, str] = field(default_factory=dict, hash=False)  # Who goes round a patch.
    # Of an upgrade:
    moved: dict[str, tuple[str, str]] = field(default_factory=dict, hash=False)
    todo: tuple[Item, ...] = ()
    unchecked: tuple[str, ...] = ()

    @property
    def all_results(self) -> tuple[Result, ...]:
        return self.results + self.supporting_results

    @property
    def errors(self) -> list[Result]:
        """Those that the code may have caused."""
        return [r for r in self.all_results if r.outcome == "error" and not r.outside_trouble]

    @cached_property
    def outside_troubles(self) -> dict[str, list[str]]:
        """What the machine or an environment lacked, with the targets that it cost."""
        met = [(each.trouble, each.id) for each in self.targets]
        met += [(each.detail, each.target) for each in self.all_results if each.outside_trouble]
        met += [(e.error, e.target) for e in self.throughput_comparisons if e.outside_trouble]
        troubles: dict[str, list[str]] = {}
        for trouble, target in dict.fromkeys(met):
            if trouble:
                troubles.setdefault(trouble, []).append(target)
        return troubles

    @property
    def is_rehearsal(self) -> bool:
        """Whether a stand-in played the Mac, as in this project's tests."""
        return any("stand-in" in (target.device_name or "") for target in self.targets)

    def target(self, id: str) -> Target:
        return next(each for each in self.targets if each.id == id)

    def patch(self, id: str) -> PatchInfo:
        return next(each for each in self.patches if each.id == id)

    def results_of(self, target: Target, arm: Arm) -> Mapping[str, Result]:
        """One arm's results, by scenario."""
        return self._by_arm.get((target.id, arm), {})

    def comparison(self, target: Target, patch: PatchInfo) -> InputComparison | None:
        key = target.id, patch.id
        return next((each for each in self.comparisons if (each.target, each.patch) == key), None)

    def account(self, target: Target, patch: PatchInfo) -> Account | None:
        key = target.id, patch.id
        return next((each for each in self.accounts if (each.target, each.patch) == key), None)

    def changes_on(self, target: Target) -> dict[str, Changes]:
        """By patch. Of an installer that is several patches, each has its own part."""
        parts = {patch.id: patch.replaced_names for patch in self.patches if patch.replaces}
        return {
            id: each.within(parts[id]) if id in parts else each
            for id, each in target.changes.items()
        }

    def names_of(self, patch: PatchInfo) -> list[str]:
        """What a project's patch sets: as in `replaces`, or else dotted, as it was seen to."""
        seen = (target.changes[patch.id] for target in self.targets if patch.id in target.changes)
        return [*patch.replaces] or sorted({name for each in seen for name in each.in_force})

    def tests_of(self, target: Target, patch: PatchInfo) -> list[OwnTest]:
        return [each for each in self.tests if (each.target, each.patch) == (target.id, patch.id)]

    @property
    def has_verdicts(self) -> bool:
        return bool(self.results or self.patches or self.moved or self.todo or self.unchecked)

    def scenarios_of(self, patch: PatchInfo) -> list[ScenarioInfo]:
        return [each for each in self.scenarios if each.id in patch.scenarios]

    @cached_property
    def _by_arm(self) -> dict[tuple[str, Arm], dict[str, Result]]:
        index: dict[tuple[str, Arm], dict[str, Result]] = {}
        for result in self.all_results:
            arm = Arm(result.arm, result.patch)
            index.setdefault((result.target, arm), {})[result.scenario] = result
        return index

    def targets_by_release(self) -> list[Target]:
        """Those that patches are judged on: oldest first if all are releases, else as given."""
        judged = [target for target in self.targets if target.kind != "server"]
        if any(target.kind != "release" for target in judged):
            return judged
        return sorted(judged, key=lambda target: Version(target.mlx_lm or ""))

    def servers(self) -> list[Target]:
        return [target for target in self.targets if target.kind == "server"]
