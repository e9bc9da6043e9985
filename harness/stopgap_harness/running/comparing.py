"""Runs stock and patched on the same generated inputs."""

import asyncio
import fnmatch
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stopgap_harness.records.comparisons import InputComparison, Pair, differences_in
from stopgap_harness.records.runs import STOCK, Arm, PatchInfo
from stopgap_harness.running.arms import ending_of
from stopgap_harness.running.pool import Pool
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.observations import Observation
from stopgap_scenarios.generated import FAMILIES


@dataclass
class _Observed:
    inputs: list[dict[str, Any]] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    failure: str | None = None  # Why it got to no input.


def families_of(patch: PatchInfo) -> list[str]:
    return [
        family
        for family, globs in FAMILIES.items()
        if any(fnmatch.filter(patch.scenarios, glob) for glob in globs)
    ]


async def compare_patches(
    pool: Pool, target: Testable, patches: Sequence[PatchInfo]
) -> list[InputComparison]:
    baselines: dict[tuple[Arm, str], asyncio.Task[_Observed]] = {}

    def baseline(patch: PatchInfo, family: str) -> asyncio.Task[_Observed]:
        if (key := (patch.baseline, family)) not in baselines:
            baselines[key] = asyncio.create_task(_observe(pool, target, family, patch, key[0]))
        return baselines[key]

    async def compare(patch: PatchInfo) -> InputComparison:
        began, pairs = time.monotonic(), []
        error = uninstalled = None
        for family in families_of(patch):
            stock = await baseline(patch, family)
            if not any(each.kind != "not_applicable" for each in stock.observations):
                error = error or stock.failure
                continue
            forced = Arm("forced", patch.id)
            patched = await _observe(pool, target, family, patch, forced, stock.inputs)
            uninstalled = uninstalled or patched.failure
            seen = [None] * len(stock.inputs) if patched.failure else patched.observations
            rows = zip(stock.inputs, stock.observations, seen, strict=True)
            pairs += [Pair(family, *row) for row in rows]
        return InputComparison(
            target=target.id,
            patch=patch.id,
            families=tuple(families_of(patch)),
            inputs=sum(pair.stock.kind != "not_applicable" for pair in pairs),
            # A project's own patch may be about only a part of a family's fault.
            differences=differences_in(pairs, patch.refuses, owes_all=not patch.install),
            uninstalled=uninstalled,
            error=error,
            seconds=round(time.monotonic() - began, 1),
        )

    return await asyncio.gather(*(compare(patch) for patch in patches if families_of(patch)))


async def _observe(
    pool: Pool,
    target: Testable,
    family: str,
    patch: PatchInfo,
    arm: Arm,
    inputs: list[dict[str, Any]] | None = None,
) -> _Observed:
    """Stock draws the inputs. One that crashes a worker is wrong, and the next worker goes on."""
    work: dict[str, Any] = {
        "installers": {patch.id: patch.install} if patch.install and arm != STOCK else {},
        "followed": patch.replaced_names if arm.name == "off" else (),
    }
    seen: list[Observation] = []
    async with pool.slots:
        while inputs is None or len(seen) < len(inputs):
            job = {"family": family, "inputs": inputs and inputs[len(seen) :]}
            with pool.worker(target, arm, generated=job, on_one_core=True, **work) as worker:
                await worker.follow()
            if "inputs" not in worker.latest:
                return _Observed(failure=ending_of(worker))
            inputs = worker.latest["inputs"] if inputs is None else inputs
            seen += [Observation(**each) for each in worker.sent("observation")]
            if worker.trouble and len(seen) < len(inputs):
                has_crashed = worker.trouble.startswith("the worker crashed")
                seen.append(Observation("wrong" if has_crashed else "error", None, worker.trouble))
    return _Observed(inputs, seen)
