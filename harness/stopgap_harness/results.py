"""The facts that a run gathers. Verdicts and reports are worked out from these alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

Outcome = Literal["holds", "violated", "not_applicable", "error"]
ArmName = Literal["stock", "forced", "gated"]


@dataclass(frozen=True)
class Arm:
    name: ArmName
    patch: str | None = None  # The one patch of a forced arm.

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

    def __post_init__(self) -> None:
        SpecifierSet(self.faulty_in or "")

    def is_declared_faulty(self, version: str) -> bool:
        if self.faulty_in is None:
            return False
        return SpecifierSet(self.faulty_in).contains(version, prereleases=True)


@dataclass(frozen=True)
class PatchInfo:
    id: str
    symptom: str
    affects: str
    upstream_status: str
    upstream_links: tuple[str, ...]
    scenarios: tuple[str, ...]


@dataclass(frozen=True)
class Target:
    """What was tested. Facts that only a worker knows are None if none could start."""

    id: str
    mlx_lm: str
    device: str
    platform: str
    gates_on: tuple[str, ...]
    extra_requirements: tuple[str, ...] = ()
    commit: str | None = None
    mlx: str | None = None
    transformers: str | None = None
    python: str | None = None
    compile_enabled: bool | None = None

    def __post_init__(self) -> None:
        Version(self.mlx_lm)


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

    @property
    def all_results(self) -> tuple[Result, ...]:
        return self.results + self.supporting_results

    def results_of(self, target: Target, arm: Arm) -> Mapping[str, Result]:
        """One arm's results, by scenario."""
        return self._by_arm.get((target.id, arm), {})

    @cached_property
    def _by_arm(self) -> dict[tuple[str, Arm], dict[str, Result]]:
        index: dict[tuple[str, Arm], dict[str, Result]] = {}
        for result in self.all_results:
            arm = Arm(result.arm, result.patch)
            index.setdefault((result.target, arm), {})[result.scenario] = result
        return index

    def targets_by_release(self) -> list[Target]:
        return sorted(self.targets, key=lambda target: Version(target.mlx_lm))
