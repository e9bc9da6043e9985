"""In a project, a target is the project's environment with that mlx-lm."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from packaging.version import Version

from stopgap_harness.dependencies.blockers import Blocker, Solved
from stopgap_harness.dependencies.installing import Packages
from stopgap_harness.dependencies.reading import FILES, path_at
from stopgap_harness.dependencies.resolving import Resolver
from stopgap_harness.dependencies.statements import MLX_LM
from stopgap_harness.errors import NoAnswer, UsageError
from stopgap_harness.records.targets import Target
from stopgap_harness.targets import declared, locks, sources
from stopgap_harness.targets.environments import Environment, Locked, OnPackages, Testable
from stopgap_harness.targets.index import latest_release
from stopgap_harness.targets.names import Names
from stopgap_harness.targets.releases import (
    PINNED,
    looks_like_release,
    parse_release,
    unknown_release,
)
from stopgap_harness.targets.trees import Tree
from stopgap_harness.targets.uv import UvFailed
from stopgap_harness.wire.jobs import Setup


@dataclass(frozen=True)
class InProject(OnPackages):
    """A release or a source tree, among the project's packages."""

    mlx_lm: Environment | Tree
    packages: Packages

    @property
    def id(self) -> str:
        return self.mlx_lm.id

    @property
    def environment(self) -> Locked:
        return self.packages

    @property
    def is_published(self) -> bool:
        if not (self.is_ready and isinstance(self.mlx_lm, Environment)):
            return False
        return not any(":" in pin for pin in self.packages.solved.resolution.pins.values())

    @property
    def blockers(self) -> Sequence[Blocker]:
        return self.packages.solved.blockers

    def remarks(self) -> list[str]:
        blockers = [each.against(self.id) for each in self.blockers]
        return [*blockers, *self.packages.remarks()]

    def setup(self) -> Setup:
        return self.mlx_lm.setup()

    def code(self) -> Path:
        return self.mlx_lm.code()

    def describe(self, device: str) -> Target:
        return self.mlx_lm.describe(device)


@dataclass
class ProjectNames(Names):
    resolver: Resolver = field(kw_only=True)
    _is_offline: bool = field(default=False, kw_only=True)

    def remarks(self) -> list[str]:
        offline = ["any newer mlx-lm: the package index does not answer"] * self._is_offline
        return [*offline, *self.resolver.remarks()]

    def target(self, name: str) -> Testable:
        """With no lock, a release keeps the packages that it has outside a project, if it can."""
        found = super().target(name)
        if not isinstance(found, Environment | Tree):
            return found
        if self.resolver.lock:
            return self._moved(found, self._base)
        release = found.release if isinstance(found, Environment) else max(PINNED, key=Version)
        return self._moved(found, liked=locks.pins_in(locks.nearest_lock(release)))

    def companions_for(self, trees: Sequence[Path], *more: str) -> Locked:
        *older, newest = trees
        tree = Tree(str(newest), "folder", newest, super().companions_for([newest]))
        required = [line for each in older for line in declared.requirements(each)]
        liked = locks.pins_in(locks.nearest_lock(max(PINNED, key=Version)))
        start = self._base if self.resolver.lock else None
        return self._moved(tree, start, liked, [*required, *more], may_go_back=True).packages

    def usual(self) -> list[Testable]:
        """Its own and the newest. If those are one, an older one: a verdict compares two."""
        if self._base is None:
            return super().usual()
        own = self.start(newest := self._newest)
        if isinstance(own.mlx_lm, Tree) or Version(own.id) < Version(newest):
            return [own, self._moved(self.release(newest), own)]
        older = [each for each in PINNED if Version(each).release[:2] < Version(own.id).release[:2]]
        return [self._moved(self.release(max(older, key=Version)), own), own]

    def current(self) -> Testable:
        if self._base is None:
            return super().current()
        return self._base if self.resolver.pin else self.start(self._newest)

    def ends(self, old: str | None, new: str) -> list[Testable]:
        to = super().target(self._newest if new == "latest" else new)
        first = super().target(old) if old else self.start(to.id)
        if isinstance(first, Environment | Tree):
            first = self._moved(first, self._base)
        if isinstance(to, Environment | Tree):
            to = self._moved(to, first if isinstance(first, InProject) else self._base)
        return [first, to]

    def start(self, goal: str) -> InProject:
        """Its own environment, or the oldest that it may have if its range allows the goal too."""
        own, bounds = self.own, self.resolver.on(MLX_LM)
        is_held = self.resolver.stated.lock or any(each.role != "needs" for each in bounds)
        if is_held or self.resolver.pin or not isinstance(own.mlx_lm, Environment):
            return own
        if looks_like_release(goal) and Version(own.id) < Version(goal):
            return own
        for release in sorted(PINNED, key=Version):
            if Version(release) < Version(own.id) and all(e.allows(release) for e in bounds):
                oldest = self._moved(self.release(release), own, may_go_back=bool(bounds))
                with suppress(UvFailed):
                    if not oldest.blockers:
                        return oldest
        return own

    @property
    def own(self) -> InProject:
        """What its lock gives, or failing that its requirements."""
        if self._base is None:
            raise UsageError(f"no requirement in {', '.join(FILES)} brings in mlx-lm")
        return self._base

    @cached_property
    def _newest(self) -> str:
        try:
            return latest_release()
        except NoAnswer:
            self._is_offline = True
            return max(PINNED, key=Version)

    @cached_property
    def _base(self) -> InProject | None:
        if pin := self.resolver.pin:
            found = pin.url or pin.exact_version
        else:
            found = self.resolver.own(None, self.requirements).resolution.pins.get(MLX_LM)
        if found is None:
            return None
        mlx_lm = self._at_url(found) if ":" in found else self.release(parse_release(found))
        source = mlx_lm.source if isinstance(mlx_lm, Tree) else None
        named = self._named_for(mlx_lm)
        return InProject(mlx_lm, Packages(partial(self.resolver.own, source, named)))

    def _moved(
        self,
        mlx_lm: Environment | Tree,
        start: InProject | None = None,
        liked: Mapping[str, str] | None = None,
        more: Sequence[str] = (),
        may_go_back: bool | None = None,
    ) -> InProject:
        if start and start.id == mlx_lm.id and not more:
            return start

        def solve() -> Solved:
            goal = mlx_lm.release if isinstance(mlx_lm, Environment) else mlx_lm.source
            is_back = bool(start and mlx_lm.describe("cpu").is_before(start.describe("cpu")))
            try:
                return self.resolver.moved(
                    goal,
                    [*self._named_for(mlx_lm), *more],
                    start.packages.solved.resolution if start else None,
                    liked,
                    is_back if may_go_back is None else may_go_back,
                )
            except UvFailed as error:
                if f"there is no version of mlx-lm=={goal}" in str(error):
                    raise unknown_release(str(goal)) from error
                raise

        return InProject(mlx_lm, Packages(solve))

    def _named_for(self, mlx_lm: Environment | Tree) -> list[str]:
        is_release = isinstance(mlx_lm, Environment)
        version = mlx_lm.id if is_release else declared.version_label(mlx_lm.code())
        return [*self.own_for(version), *self.extra_requirements]

    def _at_url(self, url: str) -> Tree:
        path = path_at(url)
        if url.startswith("git+") or (path and path.is_dir()):
            tree = super().target(str(path or url))
        else:
            tree = super().target(str(sources.of_archive(url)))
        assert isinstance(tree, Tree)
        return tree
