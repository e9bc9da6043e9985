"""Runs each check of an upgrade, the cheap ones first, and works out the exit status."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stopgap_harness.audit.survey import Audit
from stopgap_harness.compare.findings import Findings
from stopgap_harness.errors import Exit, worst
from stopgap_harness.judging.assessment import Action, Assessment, assess
from stopgap_harness.records.runs import GATED
from stopgap_harness.running.matrix import run_matrix
from stopgap_harness.running.plan import Plan
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.readiness import IMPORT_FAILS
from stopgap_harness.upgrading import breakage, todo
from stopgap_harness.upgrading.breakage import Checked
from stopgap_harness.upgrading.patches import Upgrade, compare
from stopgap_harness.upgrading.sides import Sides
from stopgap_harness.upgrading.todo import Item
from stopgap_harness.upgrading.unchecked import unchecked


@dataclass
class Answer:
    plan: Plan
    names: dict[str, str]  # "from" and "to".
    moved: dict[str, tuple[str, str]]
    items: list[Item]  # With those that are accepted.
    unchecked: list[str]
    is_whole: bool  # Whether stock's own regressions count.
    assessment: Assessment | None = None  # None if nothing moved.
    checked: Checked | None = None
    models: Findings = field(default_factory=Findings)

    @property
    def todo(self) -> list[Item]:
        return [each for each in self.items if each.id not in self.plan.project.accept]

    @property
    def patches(self) -> Upgrade:
        if self.assessment is None:
            return Upgrade([], [], [], [], {}, [])
        return compare(self.assessment, *self.assessment.run.targets)

    @property
    def actions(self) -> list[Action]:
        """Those that count."""
        found = self.assessment.actions if self.assessment else []
        ours = {each.id for each in self.plan.project.catalog.scenarios if not each.own}
        about_stock = [e for e in found if e.kind in ("undeclared_fault", "fault_gone")]
        return [e for e in found if self.is_whole or not (e in about_stock and e.subject in ours)]

    @property
    def exit_status(self) -> Exit:
        return Exit.INTERRUPTED if self.models.interrupted else worst(self._statuses())

    def _statuses(self) -> Iterator[Exit]:
        yield Exit.ACTION_NEEDED if self.todo or self.actions else Exit.AS_DECLARED
        if (own := self.models.only(self.plan.project.models)).replies:
            yield own.exit_status
        if self.assessment is None:
            return
        run = self.assessment.run
        patched = run.results_of(run.targets[1], GATED)
        if self.is_whole and any(patched[id].outcome != "holds" for id in self.patches.broke):
            yield Exit.ACTION_NEEDED
        if self.plan.project.stated is None:
            yield self.assessment.exit_status
        if run.outside_troubles or self.assessment.unsaved or self._lacks_a_listed_test():
            yield Exit.NO_ANSWER

    def _lacks_a_listed_test(self) -> bool:
        failing = self.checked.breakage.unchecked if self.checked else {}
        return any(breakage.is_listed(name, self.plan.project) for name in failing)


def standing_still(plan: Plan, sides: Sides) -> Answer:
    items = [*todo.of_the_resolver(sides)]
    return Answer(plan, sides.names, sides.moved, items, unchecked(plan, sides, None), False)


def check(pool: Pool, sides: Sides, with_all: bool) -> Answer:
    project = pool.plan.project
    pool.progress.doing("reading your source")
    audit = breakage.read(project, sides) if project.pythonpath else Audit()
    _say_early(pool, todo.joined([], audit))
    unbuilt = pool.prepare([*sides])
    assessment = assess(asyncio.run(run_matrix(pool, [*sides], unbuilt)))
    old, new = assessment.run.targets
    running: list[Item] = []
    checked = None
    if not old.trouble and (trouble := new.trouble or "").startswith(IMPORT_FAILS):
        running.append(todo.ran(trouble.removeprefix(IMPORT_FAILS), "mlx_lm stops importing"))
    elif not (old.trouble or new.trouble) and project.pythonpath:
        pool.progress.doing("importing your modules, and running your tests")
        checked = asyncio.run(breakage.check(pool, sides, assessment.run, audit))
        running += [*todo.of_failures(checked.failures), *todo.of_patches(assessment)]
    items = [*todo.of_the_resolver(sides), *todo.joined(running, audit)]
    troubles = [f"{each.id}: {each.trouble}" for each in (old, new) if each.trouble and not running]
    return Answer(
        pool.plan,
        sides.names,
        sides.moved | _as_workers_saw(assessment),
        items,
        troubles + unchecked(pool.plan, sides, checked),
        with_all or project.stated is None,
        assessment,
        checked,
    )


def _say_early(pool: Pool, items: Sequence[Item]) -> None:
    if items:
        causes = todo.some([each.cause for each in items], 2)
        pool.progress.note(f"By reading your source: {causes}.")


def _as_workers_saw(assessment: Assessment) -> dict[str, tuple[str, str]]:
    old, new = assessment.run.targets
    pairs = {name: (old.version_of(name), new.version_of(name)) for name in ("mlx", "transformers")}
    return {name: (was, now) for name, (was, now) in pairs.items() if was and now and was != now}
