"""Finds the release or commit at which a scenario's outcome on stock changed."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from packaging.version import Version

from stopgap_harness.errors import NoAnswer, StopgapError, UsageError
from stopgap_harness.records.runs import STOCK, Outcome
from stopgap_harness.running.arms import run_arm
from stopgap_harness.running.pool import Pool
from stopgap_harness.targets import declared
from stopgap_harness.targets.companions import companions_for
from stopgap_harness.targets.environments import Environment
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.targets.trees import Tree, allows_mlx
from stopgap_harness.tracking.histories import History, Releases, narrow


@dataclass(frozen=True)
class Step:
    target: str
    outcome: Outcome
    detail: str
    subject: str | None


@dataclass(frozen=True)
class Bisection:
    scenario: str
    change: Literal["fixed", "broke"]
    # None if steps that could not be tested leave only `range`.
    first: str | None
    range: list[str]
    subject: str | None
    first_release: str | None
    steps: list[Step]
    device: str
    mlx: str | None
    package: str = "mlx-lm"  # Whose history it walked.
    mlx_lm: str | None = None  # The one that every step ran, if that was mlx's.


def bisect(history: History, pool: Pool) -> Bisection:
    companions = _newest_with_shared_companions(history, pool).companions
    tester = _Tester(history, pool, lambda at: Tree(at, "commit", history.source(at), companions))
    return asyncio.run(tester.search())


async def bisect_mlx(history: Releases, pool: Pool) -> Bisection:
    """Under the newest pinned mlx-lm that allows both ends, and on which the scenario runs."""
    troubles = []
    for release in sorted(PINNED, key=Version, reverse=True):
        target = Environment(release)
        if all(allows_mlx(target.code(), end) for end in (history.old, history.new)):
            on_mlx = partial(Tree.on_mlx, target, extra=pool.plan.names.requirements)
            try:
                found = await _Tester(history, pool, on_mlx).search()
            except NoAnswer as trouble:
                troubles.append(f"under mlx-lm {release}, {trouble}")
            else:
                return replace(found, mlx=None, package="mlx", mlx_lm=release)
    raise NoAnswer(next(iter(troubles), f"no pinned mlx-lm allows mlx {history.old}"))


@dataclass
class _Tester:
    history: History
    pool: Pool
    tree_at: Callable[[str], Tree]
    steps: dict[str, Step] = field(default_factory=dict)
    mlx: str | None = None

    async def search(self) -> Bisection:
        history, scenario = self.history, self.pool.plan.selection.scenarios[0].id
        await asyncio.gather(self._test(history.old), self._test(history.new))
        old, new = self.steps[history.old], self.steps[history.new]
        _check_ends(scenario, old, new)
        left = await narrow(history, self._test, old=old.outcome, new=new.outcome)
        first = left[0] if len(left) == 1 else None
        return Bisection(
            scenario=scenario,
            change="fixed" if new.outcome == "holds" else "broke",
            first=first,
            range=left,
            subject=first and history.subject(first),
            first_release=history.first_release_with(left[-1]),
            steps=[old, new, *(step for step in self.steps.values() if step not in (old, new))],
            device=self.pool.plan.device,
            mlx=self.mlx,
        )

    async def _test(self, point: str) -> Outcome:
        outcome: Outcome
        try:
            if unbuilt := self.pool.prepare([tree := self.tree_at(point)]):
                raise NoAnswer(unbuilt[tree.id])
        except StopgapError as error:
            outcome, detail = "error", str(error)
        else:
            (result,) = await run_arm(self.pool, tree, STOCK, self.pool.plan.selection.scenarios)
            outcome, detail = result.outcome, result.detail
            self.mlx = self.pool.describe(tree).mlx or self.mlx
        self.pool.progress.note(f"{point}: {outcome.replace('_', ' ')}")
        self.steps[point] = Step(point, outcome, detail, self.history.subject(point))
        return outcome


def _check_ends(scenario: str, old: Step, new: Step) -> None:
    for name, end in (("OLD", old), ("NEW", new)):
        if end.outcome not in ("holds", "violated"):
            raise NoAnswer(f"{scenario} cannot be tested at {name}: {end.detail}")
    if old.outcome == new.outcome:
        state = "holds" if new.outcome == "holds" else "is violated"
        raise UsageError(f"{scenario} {state} at both ends, on the same companion packages")


def _newest_with_shared_companions(history: History, pool: Pool) -> Tree:
    """One environment for every step: what both ends require if that can be had, else NEW's."""
    old, new = (declared.requirements(history.source(end)) for end in (history.old, history.new))
    for wanted in (old + new, new):
        companions = companions_for(wanted, pool.plan.names.requirements)
        tree = Tree(history.new, "commit", history.source(history.new), companions)
        if not (unbuilt := pool.prepare([tree])):
            return tree
    raise NoAnswer(unbuilt[tree.id])
