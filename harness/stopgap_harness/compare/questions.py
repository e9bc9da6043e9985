"""What `bisect --replies` and `bisect --speed` ask of each step."""

import math
from dataclasses import dataclass, field

from stopgap_harness.compare import replies
from stopgap_harness.compare.speed import DECODE, Figures, Stopwatch, ratio_of
from stopgap_harness.compare.subjects import Subject, refuse_unknown
from stopgap_harness.errors import NoAnswer, StopgapError, UsageError
from stopgap_harness.running.pool import Pool
from stopgap_harness.targets.trees import Tree
from stopgap_harness.tracking.bisect import Answer, Change

_TRY_MLX = "on the same companion packages. If mlx is the cause, give ends like mlx==0.32.3"
# After so many, the change is probably spread over several steps, and more timing would not tell.
_MOST_UNCLEAR_STEPS = 3


async def _record(pool: Pool, old: Tree, new: Tree, subject: Subject) -> replies.Record:
    refuse_unknown([subject], [old.code(), new.code()])
    if subject.config and not subject.arch_in(old.code()):
        raise NoAnswer(f"{subject.name} cannot be tested at OLD, which has no such architecture")
    (record,) = await replies.record(pool, old, [subject])
    if record.failure:
        raise NoAnswer(f"{subject.name} cannot be tested at OLD: {record.failure}")
    return record


@dataclass
class RepliesQuestion:
    """Does the model still predict what it did at OLD?"""

    pool: Pool
    subject: Subject
    _record: replies.Record = field(init=False)

    @property
    def name(self) -> str:
        return f"the replies of {self.subject.name}"

    async def ends(self, old: Tree, new: Tree) -> tuple[Answer, Answer, Change]:
        self._record = await _record(self.pool, old, new, self.subject)
        last = await self.ask(new)
        if last.outcome == "unchecked":
            raise NoAnswer(f"{self.name} cannot be tested at NEW: {last.detail}")
        if last.outcome == "same":
            raise UsageError(f"{self.name} are the same at both ends, {_TRY_MLX}")
        return Answer("same"), last, "changed" if last.outcome == "changed" else "broke"

    async def ask(self, tree: Tree) -> Answer:
        (found,) = await replies.check(self.pool, tree, [self._record])
        return Answer(found.finding, found.reason or f"largest gap {found.largest_gap}")


@dataclass
class SpeedQuestion:
    """Is a step's speed nearer to OLD's or to NEW's? All three are timed in turns."""

    pool: Pool
    subject: Subject
    _watch: Stopwatch = field(init=False)
    _ends: tuple[Tree, Tree] = field(init=False)
    _change: Change = field(init=False)
    _unclear_steps: int = 0

    @property
    def name(self) -> str:
        return f"the decoding of {self.subject.name}"

    async def ends(self, old: Tree, new: Tree) -> tuple[Answer, Answer, Change]:
        record = await _record(self.pool, old, new, self.subject) if self.subject.config else None
        self._watch = Stopwatch(
            self.pool, self.subject, record.figures["config"] if record else None
        )
        self._ends = old, new
        *_, speed = [each async for each in self._watch.compare(old, new)]
        figures = f"NEW over OLD is {speed.ratio} ({speed.low}-{speed.high})"
        if speed.finding == "same":
            raise UsageError(f"{self.name} is as fast at both ends, {_TRY_MLX}")
        if speed.finding == "inconclusive":
            # Not a NoAnswer, at which a walk over mlx would time it all again under another mlx-lm.
            raise StopgapError(f"the two ends cannot be told from noise: {figures}")
        self._change = speed.finding
        return Answer("same"), Answer(speed.finding, figures), speed.finding

    async def ask(self, tree: Tree) -> Answer:
        if self._unclear_steps >= _MOST_UNCLEAR_STEPS:
            return Answer("untested", "too many steps were unclear already")
        async for (old, step, new), is_look in self._watch.times(
            [self._ends[0], tree, self._ends[1]]
        ):
            if is_look and (side := side_of_the_middle(old, step, new)):
                return Answer(self._change if side == self._change else "same")
        self._unclear_steps += 1
        return Answer("inconclusive", "its speed could be told from neither end's")


def side_of_the_middle(old: Figures, step: Figures, new: Figures) -> str | None:
    """Whether the step is surely "slower" or "faster" than halfway between the ends."""
    over_the_middle = ratio_of(
        [
            [ours / math.sqrt(first * last) for first, ours, last in zip(*process, strict=True)]
            for process in zip(old[DECODE], step[DECODE], new[DECODE], strict=True)
        ]
    )
    return "slower" if over_the_middle.high < 1 else "faster" if over_the_middle.low > 1 else None
