"""Finds the release or commit at which something changed on stock."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple, Protocol

from packaging.version import Version

from stopgap_harness.errors import NoAnswer, OutsideTrouble, StopgapError, UsageError
from stopgap_harness.running.arms import run_arm
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.sides import Side
from stopgap_harness.targets.environments import Environment
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.targets.trees import Tree, allows_mlx
from stopgap_harness.tracking.histories import History, Releases, narrow

Change = Literal["fixed", "broke", "changed", "slower", "faster"]


class Answer(NamedTuple):
    outcome: str  # One that neither end has is stepped around.
    detail: str = ""


class Question(Protocol):
    @property
    def name(self) -> str: ...

    async def ends(self, old: Tree, new: Tree) -> tuple[Answer, Answer, Change]:
        """Raises unless both can be tested, and differ."""

    async def ask(self, tree: Tree) -> Answer: ...


@dataclass(frozen=True)
class ScenarioQuestion:
    """Does the one selected scenario hold?"""

    pool: Pool

    @property
    def name(self) -> str:
        return self.pool.plan.selection.scenarios[0].id

    async def ends(self, old: Tree, new: Tree) -> tuple[Answer, Answer, Change]:
        first, last = await asyncio.gather(self.ask(old), self.ask(new))
        for name, end in (("OLD", first), ("NEW", last)):
            if end.outcome not in ("holds", "violated"):
                raise NoAnswer(f"{self.name} cannot be tested at {name}: {end.detail}")
        if first.outcome == last.outcome:
            state = "holds" if last.outcome == "holds" else "is violated"
            raise UsageError(f"{self.name} {state} at both ends, on the same companion packages")
        return first, last, "fixed" if last.outcome == "holds" else "broke"

    async def ask(self, tree: Tree) -> Answer:
        (result,) = await run_arm(self.pool, Side(tree), self.pool.plan.selection.scenarios)
        return Answer(result.outcome, result.detail)


@dataclass(frozen=True)
class Step:
    target: str
    outcome: str
    detail: str
    subject: str | None


@dataclass(frozen=True)
class Bisection:
    scenario: str  # Or whatever else was asked about.
    change: Change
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


def bisect(history: History, pool: Pool, question: Question) -> Bisection:
    companions = _newest_with_shared_companions(history, pool).companions
    tester = _Tester(
        history, pool, question, lambda at: Tree(at, "commit", history.source(at), companions)
    )
    return asyncio.run(tester.search())


async def bisect_mlx(history: Releases, pool: Pool, question: Question) -> Bisection:
    """Under the newest pinned mlx-lm that allows both ends, and on which they can be tested."""
    troubles = []
    for release in sorted(PINNED, key=Version, reverse=True):
        target = Environment(release)
        if all(allows_mlx(target.code(), end) for end in (history.old, history.new)):
            on_mlx = partial(pool.plan.names.on_mlx, target)
            try:
                found = await _Tester(history, pool, question, on_mlx).search()
            except NoAnswer as trouble:
                troubles.append(f"under mlx-lm {release}, {trouble}")
            else:
                return replace(found, mlx=None, package="mlx", mlx_lm=release)
    raise NoAnswer(next(iter(troubles), f"no pinned mlx-lm allows mlx {history.old}"))


@dataclass
class _Tester:
    history: History
    pool: Pool
    question: Question
    tree_at: Callable[[str], Tree]
    steps: dict[str, Step] = field(default_factory=dict)

    async def search(self) -> Bisection:
        history = self.history
        ends = self._end("OLD", history.old), self._end("NEW", history.new)
        old, new, change = await self.question.ends(*ends)
        self._note(history.old, old)
        self._note(history.new, new)
        left = await narrow(history, self._test, old=old.outcome, new=new.outcome)
        first = left[0] if len(left) == 1 else None
        return Bisection(
            scenario=self.question.name,
            change=change,
            first=first,
            range=left,
            subject=first and history.subject(first),
            first_release=history.first_release_with(left[-1]),
            steps=[*self.steps.values()],
            device=self.pool.plan.device,
            mlx=self.pool.describe(ends[1]).mlx,
        )

    def _built(self, point: str) -> Tree:
        self.pool.require([tree := self.tree_at(point)])
        return tree

    def _end(self, name: str, point: str) -> Tree:
        try:
            return self._built(point)
        except StopgapError as error:
            kind = OutsideTrouble if isinstance(error, OutsideTrouble) else NoAnswer
            raise kind(f"{self.question.name} cannot be tested at {name}: {error}") from error

    async def _test(self, point: str) -> str:
        try:
            answer = await self.question.ask(self._built(point))
        except StopgapError as error:
            answer = Answer("error", str(error))
        self._note(point, answer)
        return answer.outcome

    def _note(self, point: str, answer: Answer) -> None:
        self.pool.progress.note(f"{point}: {answer.outcome.replace('_', ' ')}")
        self.steps[point] = Step(point, *answer, self.history.subject(point))


def _newest_with_shared_companions(history: History, pool: Pool) -> Tree:
    """One environment for every step: what both ends require if that can be had, else NEW's."""
    old, new = map(history.source, (history.old, history.new))
    for trees in ([old, new], [new]):
        tree = Tree(history.new, "commit", new, pool.plan.names.companions_for(trees))
        if not (unbuilt := pool.prepare([tree])):
            return tree
    raise OutsideTrouble(unbuilt[tree.id])
