"""Runs a project's server on both sides, and keeps the differences that are the project's own."""

import asyncio
import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from stopgap_harness.compare.subjects import Subject, of_type
from stopgap_harness.records.catalog import Launch
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.runner import run_cases
from stopgap_harness.running.serving import Seen, run_server, work_for
from stopgap_harness.running.sides import Side
from stopgap_harness.targets.environments import Testable
from stopgap_harness.upgrading.differences import Difference, are_findings, differences
from stopgap_harness.upgrading.sides import Sides
from stopgap_harness.wire.jobs import Work
from stopgap_harness.wire.serving import ALONE, SESSIONS

_TINY = {"llama": "a plain model", "qwen3_next": "a hybrid model"}
_STOCK = (*("python", "-m", "mlx_lm.server", "--model", "{model}"), "--port", "{port}")
_MOST_COLD_STARTS = 2

Lines = Mapping[str, Sequence[int]]


@dataclass
class Served:
    launch: Launch
    old: Seen
    new: Seen
    differences: list[Difference] = field(default_factory=list)


@dataclass
class Servers:
    pool: Pool
    sides: Sides
    lines: Lines  # Those that the audit has found, by file.
    unchecked: list[str] = field(default_factory=list)

    async def compare_all(self, named: Sequence[Subject]) -> list[Served]:
        folders = await self._folders(named or [*map(of_type, _TINY)], are_ours=not named)
        if any(each.weights for each in named):  # One copy in memory at a time.
            self.pool = self.pool.one_at_a_time()
        launches = [
            Launch(command, model, folder)
            for command in self.pool.plan.project.serve
            for model, folder in (folders if "{model}" in shlex.join(command) else {"": ""}).items()
        ]
        served = await self._compare_each(launches)
        # With no model in its command, a server may load the one that a request names.
        refusing = [each for each in served if each.old.refuses and not each.launch.folder]
        by_request = [
            Launch(each.launch.command, *pair) for each in refusing for pair in folders.items()
        ]
        kept = [each for each in served if each not in refusing or not by_request]
        return kept + await self._compare_each(by_request)

    async def _compare_each(self, launches: Sequence[Launch]) -> list[Served]:
        pace, done = self.pool.progress.pace("running your server"), list[Launch]()

        async def compare(launch: Launch) -> Served:
            served = await self._compare(launch)
            done.append(launch)
            pace(len(done), len(launches))
            return served

        return await asyncio.gather(*map(compare, launches))

    async def _folders(self, models: Sequence[Subject], are_ours: bool) -> dict[str, str]:
        """By the model's name. Tiny ones are written by FROM, so both sides load the same."""
        folders, task = {}, {}
        for at, each in enumerate(models):
            name = _TINY[each.name] if are_ours else each.name
            if each.weights:
                folders[name] = str(each.weights.folder)
            elif arch := each.arch_in(self.sides.old.code()):
                folders[name] = folder = str(self.pool.workspace.served / str(at) / f"tiny-{arch}")
                task[folder] = {"arch": arch, "real": each.config if each.is_real_config else None}
        ran = await run_cases(self.pool, Side(self.sides.old), Work("served models", task), [*task])
        for name, folder in [*folders.items()]:
            if loss := ran.losses.get(folder):
                self.unchecked.append(f"your server on {name}: no tiny one builds: {loss.cause}")
                del folders[name]
        return folders

    async def _compare(self, launch: Launch) -> Served:
        old, new = await self._both(launch)
        if old.trouble or not are_findings(found := differences([old], [new])):
            return Served(launch, old, new, [] if old.trouble else found)
        again = await self._both(launch)
        found = differences([old, again[0]], [new, again[1]])
        if launch.folder and any(each.kind in ("reply", "tokens") for each in found):
            stock = await self._both(replace(launch, command=_STOCK))
            theirs = differences(stock[:1], stock[1:])
            found = [each for each in found if not any(map(each.is_like, theirs))]
        replies = [each for each in found if each.kind == "reply"][:_MOST_COLD_STARTS]
        verdicts = await asyncio.gather(*(self._was_wrong(launch, old, new, e) for e in replies))
        mended = [each for each, was_wrong in zip(replies, verdicts, strict=True) if was_wrong]
        return Served(launch, old, new, [each for each in found if each not in mended])

    async def _both(self, launch: Launch, sessions: Sequence[str] = SESSIONS) -> Sequence[Seen]:
        earlier = self.sides.as_it_was(self.pool)

        async def run(pool: Pool, target: Testable) -> Seen:
            return await run_server(pool, target, work_for(pool, launch, self.lines), sessions)

        return await asyncio.gather(run(earlier, self.sides.old), run(self.pool, self.sides.new))

    async def _was_wrong(self, launch: Launch, old: Seen, new: Seen, reply: Difference) -> bool:
        """Whether FROM is the side that answers otherwise when it gets only that request."""
        session, at = reply.key
        assert isinstance(session, str) and isinstance(at, int)
        if not (now := new.exchanges(session)[at:]) or "text" not in now[0].answer:
            return False
        if {*new.results[session]["broken"]} < {*old.results[session]["broken"]}:
            return True
        case = ALONE + json.dumps(now[0].request)
        before, after = (each.exchanges(case) for each in await self._both(launch, [case]))
        is_new_steady = bool(before and after) and after[0].answer == now[0].answer
        return is_new_steady and before[0].answer != old.exchanges(session)[at].answer
