"""One comparison of two targets: the replies of each model, and then its speed."""

import asyncio
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stopgap_harness.compare import subjects
from stopgap_harness.compare.findings import Findings, Replies, Speed
from stopgap_harness.compare.replies import compare_replies
from stopgap_harness.compare.speed import Stopwatch
from stopgap_harness.compare.subjects import Subject
from stopgap_harness.errors import NoAnswer
from stopgap_harness.records.targets import Target
from stopgap_harness.running.options import option_words
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.slots import PLACE
from stopgap_harness.targets.environments import Testable

_MODELS_A_WORKER = 12  # More would save little time, and let its memory grow.


def compare_models(
    pool: Pool,
    old: Testable,
    new: Testable,
    named: Sequence[Subject],
    with_speed: bool,
    timed: Sequence[Subject] = (),
) -> Findings:
    """With none named, the replies of every architecture and the speed of the built-in model."""
    codes = old.code(), new.code()
    subjects.refuse_unknown(named, codes)
    asked = named or subjects.every_architecture(codes)
    comparison = _Comparison(pool, old, new)
    found = comparison.found
    try:
        asyncio.run(comparison.read_all(asked))
        for subject in (timed or named or [subjects.BUILT_IN]) if with_speed else ():
            asyncio.run(comparison.time(subject))
    except KeyboardInterrupt:
        pool.progress.note("Interrupted: here are the figures so far.")
        found.interrupted = True
    read = {each.model: each for each in found.replies}
    found.replies = [read.get(s.name, Replies(s.name, "unchecked", "interrupted")) for s in asked]
    return found


@dataclass
class _Comparison:
    pool: Pool
    old: Testable
    new: Testable
    found: Findings = field(default_factory=Findings)
    configs: dict[str, Any] = field(default_factory=dict)  # Of the tiny models, by name.

    async def read_all(self, asked: Sequence[Subject]) -> None:
        tiny = [each for each in asked if not each.weights]
        pace = self.pool.progress.pace("comparing replies: models")

        async def read_some(start: int) -> None:
            PLACE.set(start)  # So that they finish one after another.
            await self._read(tiny[start : start + _MODELS_A_WORKER])
            pace(len(self.found.replies), len(tiny))

        await asyncio.gather(*map(read_some, range(0, len(tiny), _MODELS_A_WORKER)))
        for subject in (each for each in asked if each.weights):  # One copy in memory at a time.
            await self._read([subject])

    async def _read(self, some: Sequence[Subject]) -> None:
        for replies, record in await compare_replies(self.pool, self.old, self.new, some):
            command = None
            if record and replies.finding in ("changed", "stopped_loading"):
                is_of_mlx = replies.finding == "changed" and not replies.changed_files
                command = self._bisect("--replies", record.subject, is_of_mlx)
            self.configs[replies.model] = record and record.figures.get("config")
            self.found.replies.append(replace(replies, bisect=command))

    async def time(self, subject: Subject) -> None:
        """Its entry is kept up to date, for an interrupt."""
        entries = self.found.speed
        entries.append(Speed(subject.name, reason="interrupted"))
        config = self.configs.get(subject.name) if subject.config else None
        watch = Stopwatch(self.pool, subject, config)
        try:
            if subject.config and not config:
                raise NoAnswer(f"it does not run on {self.old.id}")
            async for speed in watch.compare(self.old, self.new):
                entries[-1] = speed
            if speed.finding in ("slower", "faster"):
                cause = await watch.cause(self.old, self.new, speed)
                command = self._bisect("--speed", subject, cause == "mlx")
                entries[-1] = replace(speed, caused_by=cause, bisect=command)
        except NoAnswer as trouble:
            entries[-1] = replace(entries[-1], reason=str(trouble))

    def _bisect(self, flag: str, subject: Subject, is_of_mlx: bool) -> str | None:
        old, new = map(self.pool.describe, (self.old, self.new))
        ends = [_end(old), _end(new)]
        if is_of_mlx and old.mlx != new.mlx:
            ends = [f"mlx=={old.mlx}", f"mlx=={new.mlx}"]
        elif None in ends or ends[0] == ends[1]:
            return None
        folder = new.id if new.kind == "folder" else None
        repo = option_words("--repo", new.repository or folder or self.pool.plan.options.repo)
        repo = [] if str(ends[0]).startswith("mlx==") else repo
        return shlex.join(["stopgap", "bisect", flag, *map(str, ends), *subject.option, *repo])


def _end(target: Target) -> str | None:
    """As `bisect` takes it. Work that is in no commit has no history to walk."""
    if target.commit:
        return None if target.uncommitted else f"git:{target.commit}"
    return None if target.kind == "folder" else target.mlx_lm
