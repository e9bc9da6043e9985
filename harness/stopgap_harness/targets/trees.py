"""A commit or a folder as a target: its source, ahead of a shared environment on the path."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from stopgap_harness.errors import UsageError
from stopgap_harness.records.targets import Target, TargetKind
from stopgap_harness.system.machine import platform_name
from stopgap_harness.targets import declared, locks, sources
from stopgap_harness.targets.companions import companions_for
from stopgap_harness.targets.environments import Locked, OnPackages, Testable
from stopgap_harness.targets.git import UPSTREAM, Repository
from stopgap_harness.wire.jobs import Setup

# What a project needs, for a version of mlx-lm.
OwnRequirements = Callable[[str | None], Sequence[str]]


@dataclass(frozen=True)
class Tree(OnPackages):
    name: str
    kind: TargetKind
    source: Path
    companions: Locked
    extra_requirements: Sequence[str] = ()
    commit: str | None = None
    uncommitted: bool = False
    requested: str | None = None
    repository: str | None = None

    @classmethod
    def of_commit(
        cls,
        repository: Repository,
        commit: str,
        extra: Sequence[str],
        requested: str,
        own_for: OwnRequirements = lambda _: (),
    ) -> "Tree":
        source = sources.of_commit(repository, commit)
        companions = _companions(source, extra, own_for)
        where = None if repository.name == UPSTREAM else repository.name
        return cls(commit, "commit", source, companions, extra, commit, False, requested, where)

    @classmethod
    def of_folder(
        cls, folder: Path, extra: Sequence[str], own_for: OwnRequirements = lambda _: ()
    ) -> "Tree":
        """Takes the project's folder, or the package's."""
        root = folder.resolve()
        root = root.parent if root.name == "mlx_lm" and not sources.is_mlx_lm(root) else root
        if not sources.is_mlx_lm(root):
            raise UsageError(f"{folder} is not mlx-lm: it holds no mlx_lm package")
        source = sources.of_folder(root)
        companions = _companions(source, extra, own_for)
        is_checkout = (root / ".git").exists()
        commit, changed = (
            Repository(root, str(root)).checked_out() if is_checkout else (None, False)
        )
        return cls(str(root), "folder", source, companions, extra, commit, changed)

    @classmethod
    def on_packages_of(cls, other: Testable, target: Testable, mlx: str) -> "Tree":
        """The target's code, in the environment of another target that has that mlx."""
        assert other.environment
        return cls(f"{target.id} on mlx {mlx}", "folder", target.code(), other.environment)

    @property
    def id(self) -> str:
        return self.name

    @property
    def environment(self) -> Locked:
        return self.companions

    def setup(self) -> Setup:
        return Setup(source=str(self.source))

    def code(self) -> Path:
        return self.source

    def describe(self, device: str) -> Target:
        return Target(
            id=self.name,
            mlx_lm=declared.version_label(self.source),
            device=device,
            platform=platform_name(),
            gates_on=(),
            extra_requirements=tuple(self.extra_requirements),
            commit=self.commit,
            kind=self.kind,
            requested=self.requested,
            repository=self.repository,
            uncommitted=self.uncommitted,
        )


def allows_mlx(source: Path, mlx: str) -> bool:
    bounds = filter(locks.is_mlx, declared.requirements(source))
    return all(mlx in Requirement(each).specifier for each in bounds)


def _companions(source: Path, extra: Sequence[str], own_for: OwnRequirements) -> Locked:
    """Only `--with` overrides what the tree requires. A project's requirements must fit it."""
    own = own_for(declared.version_label(source))
    return companions_for([*declared.requirements(source), *own], extra)
