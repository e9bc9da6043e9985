"""The two sides of an upgrade, and what moves between them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from stopgap_harness.dependencies.blockers import Blocker, Solved
from stopgap_harness.dependencies.installing import Packages
from stopgap_harness.dependencies.names import ProjectNames
from stopgap_harness.dependencies.reading import FILES
from stopgap_harness.dependencies.statements import MLX_LM
from stopgap_harness.errors import NoAnswer, UsageError
from stopgap_harness.project.config import Project, stated_in
from stopgap_harness.records.targets import Target
from stopgap_harness.running.plan import Plan
from stopgap_harness.running.pool import Pool
from stopgap_harness.system.credentials import without_credentials
from stopgap_harness.targets.environments import Locked, Testable
from stopgap_harness.targets.git import Repository
from stopgap_harness.wire.jobs import Setup

_BEFORE = " (before)"


@dataclass(frozen=True)
class _Before(Testable):
    """FROM, where TO has the same mlx-lm. Results are kept by a target's id."""

    target: Testable

    @property
    def id(self) -> str:
        return self.target.id + _BEFORE

    @property
    def python(self) -> Path:
        return self.target.python

    @property
    def is_ready(self) -> bool:
        return self.target.is_ready

    @property
    def environment(self) -> Locked | None:
        return self.target.environment

    def ensure(self) -> Path:
        return self.target.ensure()

    def setup(self) -> Setup:
        return self.target.setup()

    def code(self) -> Path:
        return self.target.code()

    def describe(self, device: str) -> Target:
        return replace(self.target.describe(device), id=self.id)


@dataclass(frozen=True)
class Sides:
    old: Testable
    new: Testable
    old_project: Project  # With its source as it was, if that is known.
    is_since_a_commit: bool = False

    def __iter__(self) -> Iterator[Testable]:
        return iter((self.old, self.new))

    def as_it_was(self, pool: Pool) -> Pool:
        """The same workers, on FROM's source."""
        return pool.under(replace(pool.plan, project=self.old_project))

    @property
    def names(self) -> dict[str, str]:
        return {"from": self.old.id.removesuffix(_BEFORE), "to": self.new.id}

    @property
    def has_same_code(self) -> bool:
        """A source tree's copy is named by its content."""
        return self.old.setup() == self.new.setup()

    @property
    def moved(self) -> dict[str, tuple[str, str]]:
        """mlx-lm first. mlx's back end goes with mlx."""
        moved = {} if self.has_same_code else {MLX_LM: (self.names["from"], self.new.id)}
        if (old := solved(self.old)) and (new := solved(self.new)):
            before, after = old.resolution.pins, new.resolution.pins
            names = (before.keys() & after.keys()) - {MLX_LM, "mlx-metal", *new.request.stubs}
            for name in sorted(name for name in names if before[name] != after[name]):
                moved[name] = without_credentials(before[name]), without_credentials(after[name])
        return moved

    @property
    def blockers(self) -> list[Blocker]:
        """What the commit already had is not the upgrade's doing."""
        old, new = solved(self.old), solved(self.new)
        known = [*map(str, old.blockers)] if old and self.is_since_a_commit else []
        return [each for each in (new.blockers if new else ()) if str(each) not in known]

    @property
    def stands_still(self) -> bool:
        """Whether mlx, mlx-lm, mlx-vlm and all that they require stay as they are."""
        old, new = solved(self.old), solved(self.new)
        return bool(old and new and self.has_same_code and _core_of(old) == _core_of(new))


def solved(target: Testable) -> Solved | None:
    """None outside a project, and for packages that cannot be had, which building them reports."""
    with suppress(NoAnswer):
        return packages.solved if isinstance(packages := target.environment, Packages) else None
    return None


@contextmanager
def sides_of(plan: Plan, old: str | None, new: str, base: str | None) -> Iterator[Sides]:
    if base is None:
        first, last = plan.names.ends(old, new)
        if first.id == last.id and plan.project.serve:  # That shows what the server's noise is.
            first = _Before(first)
        elif old and first.id == last.id:
            raise UsageError(f"both ends are {first.id}")
        yield Sides(first, last, plan.project)
        return
    with tempfile.TemporaryDirectory() as folder:
        before = _as_it_was(plan.project, base, Path(folder).resolve())
        names = before.names(plan.options.repo, plan.options.requirements)
        if not (isinstance(names, ProjectNames) and isinstance(plan.names, ProjectNames)):
            where = base if plan.project.stated else "the working tree"
            raise UsageError(f"in {where}, no requirement in {', '.join(FILES)} brings in mlx-lm")
        # A bump that has not reached the lock yet is a bump all the same.
        plan.names.resolver = replace(plan.names.resolver, relocks=True)
        then, now = names.own, plan.names.own
        yield Sides(_Before(then) if then.id == now.id else then, now, before, True)


def _core_of(side: Solved) -> tuple[object, ...]:
    names = side.resolution.needed_by("mlx", MLX_LM, "mlx-vlm") - {MLX_LM}
    return {name: side.resolution.pins[name] for name in names}, side.swaps, side.left_out


def _as_it_was(project: Project, base: str, folder: Path) -> Project:
    """Its settings stay today's, so that both sides are asked the same."""
    repository = Repository.at(str(project.root))
    repository.export(repository.commit(base), None, folder)
    top = repository.top()

    def moved(path: Path) -> Path:
        real = path.resolve()
        return folder / real.relative_to(top) if real.is_relative_to(top) else path

    root = moved(project.root)
    stated = stated_in(
        root, is_assumed=True, purposes=project.stated.purposes if project.stated else ()
    )
    return replace(
        project, root=root, pythonpath=tuple(map(moved, project.pythonpath)), stated=stated
    )
