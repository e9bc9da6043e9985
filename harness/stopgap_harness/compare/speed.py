"""Times a model on two targets, and crosses them to tell which package made the difference."""

import statistics
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stopgap_harness.bench.summary import Rounds, ratios
from stopgap_harness.bench.timing import time_sides
from stopgap_harness.compare.findings import Cause, Ratio, Speed
from stopgap_harness.compare.replies import changed_among
from stopgap_harness.compare.subjects import Subject
from stopgap_harness.errors import NoAnswer
from stopgap_harness.records.intervals import finding, interval
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.sides import Side
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.interpreters import Interpreter
from stopgap_harness.targets.trees import Tree
from stopgap_harness.wire.settings import BenchSettings

DECODE = "decode_tokens_per_s"
Figures = dict[str, Rounds]  # By metric.

# A process's rounds, and the numbers of processes at which we look whether the answer is clear.
# Each look is a chance of a false alarm, so there are few.
_ON_A_TINY_MODEL = BenchSettings(["plain"], [1], rounds=16, tokens=32)
TINY_LOOKS = (5, 8, 12, 18, 26, 36)
_ON_REAL_WEIGHTS = BenchSettings(["plain"], [1], rounds=2, tokens=16)
_REAL_LOOKS = (4, 6, 9, 12)


def ratio_of(rounds: Rounds) -> Ratio:
    figures = interval(rounds)
    return Ratio(finding(*figures, BenchSettings.margin), *(float(f"{f:.4g}") for f in figures))


def decode_ratio(new: Figures, old: Figures) -> Ratio:
    return ratio_of(ratios(new[DECODE], old[DECODE]))


@dataclass(frozen=True)
class Stopwatch:
    pool: Pool
    subject: Subject
    config: dict[str, Any] | None  # A tiny model's, so that every side builds the same.

    @property
    def looks(self) -> Sequence[int]:
        return _REAL_LOOKS if self.subject.weights else TINY_LOOKS

    async def times(self, targets: Sequence[Testable]) -> AsyncIterator[tuple[list[Figures], bool]]:
        """After each process from the second on: the figures so far, and whether to look."""
        pool = self.pool.on(self.subject.weights)
        settings = _ON_REAL_WEIGHTS if self.subject.weights else _ON_A_TINY_MODEL
        if self.config:
            settings = replace(settings, arch=self.subject.arch_in(targets[0].code()))
            settings = replace(settings, config=self.config)
        most = self.looks[-1]
        settings = replace(settings, rounds=settings.rounds * most, processes=most)
        pace, count = pool.progress.pace(f"timing {self.subject.name}"), 0
        async for timings in time_sides(pool, [*map(Side, targets)], settings):
            count += 1
            for target, timing in zip(targets, timings, strict=True):
                if timing.error or not timing.samples:
                    raise NoAnswer(f"on {target.id}, {timing.error or 'nothing could be timed'}")
            pace(count, min(look for look in self.looks if look >= count))
            if count > 1:
                yield [t.samples[settings.cases[0]] for t in timings], count in self.looks

    async def compare(self, old: Testable, new: Testable) -> AsyncIterator[Speed]:
        """Ever better figures, until they are clear or the last look is past."""
        async for (before, after), is_look in self.times([old, new]):
            speed = _speed(self.subject.name, before, after)
            yield speed
            if is_look and speed.finding != "inconclusive":
                return

    async def cause(self, old: Testable, new: Testable, whole: Speed) -> Cause:
        """Raises NoAnswer with the reason if it cannot be told."""
        old_mlx, new_mlx = (str(self.pool.describe(each).mlx) for each in (old, new))
        if old_mlx == new_mlx:
            if _has_same_code(old, new):
                raise NoAnswer("both have the same mlx-lm and the same mlx")
            return "mlx-lm"
        if _has_same_code(old, new):
            return "mlx"
        self.pool.progress.note(f"{self.subject.name} is {whole.finding}: crossing the packages")
        try:
            return await self._cross([old, self._on_mlx_of(new, old), new], ("mlx", "mlx-lm"))
        except _Unclear:
            raise
        except NoAnswer:  # The old mlx-lm may not run on the new mlx.
            return await self._cross([old, self._on_mlx_of(old, new), new], ("mlx-lm", "mlx"))

    def _on_mlx_of(self, other: Testable, target: Testable) -> Tree:
        mlx = str(self.pool.describe(other).mlx)
        if not isinstance(other, Interpreter):
            return Tree.on_packages_of(other, target, mlx)
        self.pool.require([tree := self.pool.plan.names.on_mlx(target, mlx)])
        return tree

    async def _cross(self, path: Sequence[Testable], moved: tuple[Cause, Cause]) -> Cause:
        """Each of the path's two steps changes one package."""
        async for (old, crossed, new), is_look in self.times(path):
            steps = decode_ratio(crossed, old), decode_ratio(new, crossed)
            if is_look and (
                cause := blame(decode_ratio(new, old), dict(zip(moved, steps, strict=True)))
            ):
                return cause
        raise _Unclear("the share of each package could not be told from noise")


class _Unclear(NoAnswer):
    pass


def blame(whole: Ratio, steps: dict[Cause, Ratio]) -> Cause | None:
    """A package is cleared only if it surely made less than a third of the change."""
    if whole.finding not in ("slower", "faster"):
        return None
    third = whole.ratio ** (1 / 3)
    guilty = [name for name, step in steps.items() if step.finding == whole.finding]
    is_told = all(
        name in guilty
        or step.finding == "same"
        or (step.low > third if third < 1 else step.high < third)
        for name, step in steps.items()
    )
    if not (guilty and is_told):
        return None
    return guilty[0] if len(guilty) == 1 else "both"


def _has_same_code(old: Testable, new: Testable) -> bool:
    packages = (each.code() / "mlx_lm" for each in (old, new))
    names = {str(file.relative_to(each)) for each in packages for file in each.rglob("*.py")}
    return not changed_among(names - {"_version.py"}, old, new)


def _speed(model: str, old: Figures, new: Figures) -> Speed:
    def both(metric: str) -> dict[str, float]:
        sides = {"from": old[metric], "to": new[metric]}
        medians = {end: statistics.median(map(statistics.median, s)) for end, s in sides.items()}
        return {end: float(f"{median:.4g}") for end, median in medians.items()}

    return Speed(
        model,
        **vars(decode_ratio(new, old)),
        prefill=ratio_of(ratios(new["prefill_tokens_per_s"], old["prefill_tokens_per_s"])),
        decode_tokens_per_s=both(DECODE),
        peak_memory_mb=both("peak_memory_mb"),
        processes=len(old[DECODE]),
    )
