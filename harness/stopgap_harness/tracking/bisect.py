"""Finds the release or commit at which a scenario's outcome on stock changed."""

import asyncio
from dataclasses import dataclass, field
from typing import Literal

from stopgap_harness.errors import NoAnswer, StopgapError, UsageError
from stopgap_harness.records.runs import STOCK, Outcome
from stopgap_harness.running.arms import run_arm
from stopgap_harness.running.pool import Pool
from stopgap_harness.targets import declared
from stopgap_harness.targets.companions import companions_for
from stopgap_harness.targets.trees import Tree
from stopgap_harness.tracking.histories import History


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


def bisect(history: History, pool: Pool) -> Bisection:
    tester = _Tester(history, pool, _newest_with_shared_companions(history, pool))
    return asyncio.run(_search(history, tester))


@dataclass
class _Tester:
    history: History
    pool: Pool
    template: Tree
    steps: dict[str, Step] = field(default_factory=dict)
    mlx: str | None = None

    async def test(self, point: str) -> Step:
        outcome: Outcome
        try:
            tree = Tree(point, "commit", self.history.source(point), self.template.companions)
        except StopgapError as error:
            outcome, detail = "error", str(error)
        else:
            (result,) = await run_arm(self.pool, tree, STOCK, self.pool.plan.selection.scenarios)
            outcome, detail = result.outcome, result.detail
            self.mlx = self.pool.describe(tree).mlx or self.mlx
        self.pool.progress.note(f"{point}: {outcome.replace('_', ' ')}")
        self.steps[point] = Step(point, outcome, detail, self.history.subject(point))
        return self.steps[point]


async def _search(history: History, tester: _Tester) -> Bisection:
    scenario = tester.pool.plan.selection.scenarios[0].id
    old, new = await asyncio.gather(tester.test(history.old), tester.test(history.new))
    _check_ends(scenario, old, new)
    like_old, like_new = [history.old], history.new
    while untested := [p for p in history.suspects(like_old, like_new) if p not in tester.steps]:
        step = await tester.test(untested[0])
        if step.outcome == old.outcome:
            like_old.append(step.target)
        elif step.outcome == new.outcome:
            like_new = step.target
    left = history.oldest_first(like_old, like_new)
    first = like_new if len(left) == 1 else None
    return Bisection(
        scenario=scenario,
        change="fixed" if new.outcome == "holds" else "broke",
        first=first,
        range=left,
        subject=first and history.subject(first),
        first_release=history.first_release_with(like_new),
        steps=[old, new, *(step for step in tester.steps.values() if step not in (old, new))],
        device=tester.pool.plan.device,
        mlx=tester.mlx,
    )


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
