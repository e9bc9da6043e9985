"""What a run knows of each patch and scenario, and the arms in which it tries them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stopgap_harness.records.targets import Target
from stopgap_harness.wire.devices import DEVICES

ArmName = Literal["stock", "forced", "gated", "off"]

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

    def begins_after(self, target: Target) -> bool:
        """Whether every version that is declared faulty is later than the target's."""
        version = target.version_of(self.package)
        return version is not None and any(
            Version(version) < bound or (each.operator == ">" and Version(version) == bound)
            for each in split_gate(self.faulty_in or "")[1]
            if each.operator in (">", ">=", "==", "~=")
            for bound in [Version(each.version.removesuffix(".*"))]
        )

    def may_fail_on(self, target: Target) -> bool:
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

    def admits(self, target: Target) -> bool:
        """By version alone, as a project's own gate would. With no gate, it is always on."""
        version = target.version_of(self.package)
        if not self.affects or version is None:
            return not self.affects
        return SpecifierSet(self.affects).contains(version, prereleases=True)


def installers_on(target: Target, patches: Iterable[PatchInfo]) -> dict[str, str]:
    """Of a project's patches whose gate is on. One that would not install would spoil all."""
    working = [each for each in patches if each.id in target.changes and each.admits(target)]
    # Once each: several patches can be parts of one installer.
    by_path = {patch.install: patch.id for patch in working if patch.install}
    return {id: path for path, id in by_path.items()}


def gated_installers_on(target: Target, patches: Iterable[PatchInfo]) -> dict[str, str]:
    """For the gated arm. A patch that only has tests may need their conftest."""
    return installers_on(target, (each for each in patches if each.scenarios))
