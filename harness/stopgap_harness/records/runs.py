"""The facts that a run gathers. Verdicts and reports are worked out from these alone."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any, Literal

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from stopgap_harness.records.accounts import Account
from stopgap_harness.records.benchmarks import Bench, Throughput, ThroughputComparison
from stopgap_harness.records.comparisons import InputComparison
from stopgap_harness.records.hunts import Hunt
from stopgap_harness.records.own_tests import OwnTest
from stopgap_harness.records.todo import Item
from stopgap_harness.records.tracks import Track
from stopgap_harness.records.upstream import UpstreamChange
from stopgap_harness.wire.devices import DEVICES

Outcome = Literal["holds", "violated", "not_applicable", "error"]
ArmName = Literal["stock", "forced", "gated", "off"]
TargetKind = Literal["release", "commit", "folder", "interpreter", "server"]

# In `replaces`, the class of a model that is passed in: only a run can tell which it is.
ANY_MODEL = "mlx_lm.models"


def split_gate(gate: str) -> tuple[str, SpecifierSet]:
    """`mlx>=0.31` is a gate on mlx, and a bare `>=0.31` is one on mlx-lm."""
    name = re.match(r"\s*[A-Za-z][\w.-]*", gate)
    package = canonicalize_name(name[0].strip()) if name else "mlx-lm"
    return package, SpecifierSet(gate[name.end() if name else 0 :])


@dataclass(frozen=True)
class Arm:
    name: ArmName
    patch: str | None = None  # The one patch of a forced arm, or the one that is off.

    def __str__(self) -> str:
        return f"{self.name} {self.patch}" if self.patch else self.name


STOCK = Arm("stock")
GATED = Arm("gated")


@dataclass(frozen=True)
class ScenarioInfo:
    id: str
    summary: str
    faulty_in: str | None
    file: str
    http: bool = False  # It takes the `server` fixture.
    may_crash: bool = False
    own: bool = False  # A project's own: `file` is relative to its folder.
    links: tuple[str, ...] = ()  # Upstream's, for a fault that no patch speaks for.
    # By device, versions on which it holds or fails by chance. This changes no outcome, so runs
    # that differ in it can still be merged.
    may_fail_in: dict[str, str] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        for gate in (self.faulty_in or "", *self.may_fail_in.values()):
            split_gate(gate)
        if unknown := self.may_fail_in.keys() - set(DEVICES):
            raise ValueError(f"the devices are {' and '.join(DEVICES)}, not {unknown.pop()!r}")

    @property
    def package(self) -> str:
        """The package whose versions `faulty_in` speaks of."""
        return split_gate(self.faulty_in or "")[0]

    def is_declared_faulty(self, version: str | None) -> bool:
        if self.faulty_in is None or version is None:
            return False
        return split_gate(self.faulty_in)[1].contains(version, prereleases=True)

    def begins_after(self, target: "Target") -> bool:
        """Whether every version that is declared faulty is later than the target's."""
        version = target.version_of(self.package)
        return version is not None and any(
            Version(version) < bound or (each.operator == ">" and Version(version) == bound)
            for each in split_gate(self.faulty_in or "")[1]
            if each.operator in (">", ">=", "==", "~=")
            for bound in [Version(each.version.removesuffix(".*"))]
        )

    def may_fail_on(self, target: "Target") -> bool:
        if target.device not in self.may_fail_in:
            return False
        package, versions = split_gate(self.may_fail_in[target.device])
        version = target.version_of(package)
        return version is None or versions.contains(version, prereleases=True)


@dataclass(frozen=True)
class Launch:
    """A project's server, on one model."""

    command: tuple[str, ...]
    model: str  # As the user knows it.
    folder: str  # Empty if the command names a model of its own.


@dataclass(frozen=True)
class PatchInfo:
    id: str
    symptom: str
    affects: str
    upstream_status: str
    upstream_links: tuple[str, ...]
    scenarios: tuple[str, ...]
    package: str = "mlx-lm"  # Whose versions `affects` speaks of.
    install: str | None = None  # The import path of a project's own patch.
    feature: bool = False
    # The request fields whose wrong values it sets out to refuse.
    refuses: tuple[str, ...] = field(default=(), compare=False)
    tests: tuple[str, ...] = ()  # A project's own, as pytest takes them.
    replaces: tuple[str, ...] = ()  # The part of `install` that is this patch, as module:name.
    # The installer is called with each object of this kind, and with these keywords.
    takes: Literal["generator", "model"] | None = None
    arguments: dict[str, Any] = field(default_factory=dict, hash=False)
    # Neither is known of a project's own patch, nor in an older report.
    kind: str | None = field(default=None, compare=False)
    needed_by: str | None = field(default=None, compare=False)
    # Those of the run that judged it, for the command that repeats it.
    options: tuple[str, ...] = field(default=(), compare=False)
    place: str | None = field(
        default=None, compare=False
    )  # Its file and line, if reading found it.
    is_guessed: bool = field(default=False, compare=False)  # It has no entry: reading found it.
    launches: tuple[Launch, ...] = field(default=(), compare=False)  # Those that install it.

    @property
    def is_own(self) -> bool:
        """Whether it is a project's, and not one of ours."""
        return bool(self.install or self.replaces)

    @property
    def is_source_only(self) -> bool:
        """Whether it is a project's that names no installer, so that nothing can run it."""
        return self.is_own and not self.can_be_run

    @property
    def can_be_run(self) -> bool:
        """Whether it is a project's, with an installer or a server that installs it."""
        return bool(self.install or self.launches)

    @property
    def baseline(self) -> Arm:
        """What it is judged against: stock, or its installer with this part of it off."""
        return Arm("off", self.id) if self.replaces or self.takes else STOCK

    @property
    def replaced_names(self) -> list[str]:
        return [name.replace(":", ".") for name in self.replaces]

    def admits(self, target: "Target") -> bool:
        """By version alone, as a project's own gate would. With no gate, it is always on."""
        version = target.version_of(self.package)
        if not self.affects or version is None:
            return not self.affects
        return SpecifierSet(self.affects).contains(version, prereleases=True)


@dataclass(frozen=True)
class Changes:
    """The attributes of mlx-lm that one patch changed."""

    replaced: tuple[str, ...]
    added: tuple[str, ...]
    marks: tuple[str, ...] = ()  # Those of the added that do nothing: flags, and kept originals.

    def within(self, names: Sequence[str]) -> "Changes":
        return Changes(*(tuple(n for n in each if n in names) for each in astuple(self)))

    @property
    def in_force(self) -> list[str]:
        return [name for name in (*self.replaced, *self.added) if name not in self.marks]


@dataclass(frozen=True)
class Target:
    """What was tested. Facts that only a worker knows are None if none could start."""

    id: str
    mlx_lm: str | None
    device: str
    platform: str
    gates_on: tuple[str, ...]
    extra_requirements: tuple[str, ...] = ()
    commit: str | None = None
    mlx: str | None = None
    transformers: str | None = None
    python: str | None = None
    compile_enabled: bool | None = None
    kind: TargetKind = "release"
    # Of any other package that a gate or a scenario names.
    versions: dict[str, str] = field(default_factory=dict, hash=False)
    requested: str | None = None  # How a commit was named.
    repository: str | None = None  # Where it is, if not upstream.
    uncommitted: bool = False  # Whether a folder differs from its commit.
    changes: dict[str, Changes] = field(default_factory=dict, hash=False)  # By patch.
    device_name: str | None = None  # The chip, as MLX names it.
    # By patch, why a project's own could not be installed.
    install_errors: dict[str, str] = field(default_factory=dict, hash=False)
    # In a merge, the patches whose fault seems gone here although no one run found that.
    unconfirmed: tuple[str, ...] = ()
    upstream: dict[str, UpstreamChange] = field(default_factory=dict, hash=False)  # By patch.
    trouble: str | None = None  # Why it could not be tested at all.
    working_set_mb: int | None = None  # What Metal recommends for all processes together.
    # A project's patches that set only names which it lacks, and which nothing reads.
    unread: tuple[str, ...] = ()
    # By patch, why it cannot be installed here, going by its source.
    idle: dict[str, str] = field(default_factory=dict, hash=False)
    # A project's patches with no entry whose source reads as that of a feature.
    features: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.kind == "release":
            Version(self.mlx_lm or "")

    def version_of(self, package: str) -> str | None:
        known = {"mlx-lm": self.mlx_lm, "mlx": self.mlx, "transformers": self.transformers}
        return (known | self.versions).get(package)

    def is_before(self, other: "Target") -> bool:
        """By the version that each gives itself. Without one, it could be either."""
        with suppress(InvalidVersion):
            return Version(self.mlx_lm or "") < Version(other.mlx_lm or "")
        return False

    def installers(self, patches: Iterable[PatchInfo]) -> dict[str, str]:
        """Of a project's patches whose gate is on. One that would not install would spoil all."""
        working = [each for each in patches if each.id in self.changes and each.admits(self)]
        # Once each: several patches can be parts of one installer.
        by_path = {patch.install: patch.id for patch in working if patch.install}
        return {id: path for path, id in by_path.items()}

    def gated_installers(self, patches: Iterable[PatchInfo]) -> dict[str, str]:
        """For the gated arm. A patch that only has tests may need their conftest."""
        return self.installers(each for each in patches if each.scenarios)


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
