"""A hunt on one target: a worker for each architecture, and then the scripts of its findings."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

from stopgap_harness.errors import NoAnswer
from stopgap_harness.hunt import known, scripts
from stopgap_harness.hunt.tally import Tally
from stopgap_harness.records.catalog import GATED, installers_on
from stopgap_harness.records.hunts import INTERRUPTED, Finding, Hunt, Origin, Skip
from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target
from stopgap_harness.running.arms import run_arm
from stopgap_harness.running.own_tests import can_install
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.runner import run_cases
from stopgap_harness.running.sides import Side
from stopgap_harness.running.slots import PLACE
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.cases import ORACLE_OF, Oracle
from stopgap_harness.wire.events import Event
from stopgap_harness.wire.jobs import Work


@dataclass(frozen=True)
class Settings:
    archs: Sequence[str]
    is_named: bool  # Whether the call asked for these by name.
    oracles: Sequence[Oracle]
    seed: int
    examples: int
    seconds: float
    patched: bool = False
    model: str | None = None
    real_config: dict[str, Any] | None = None


def hunt(pool: Pool, target: Testable, settings: Settings) -> Run:
    began = time.monotonic()
    trials = [trial for trial, oracle in ORACLE_OF.items() if oracle in settings.oracles]
    archs = [Tally(arch) for arch in settings.archs]
    try:
        asyncio.run(_hunt_all(pool, target, settings, archs, trials))
    except KeyboardInterrupt:
        pool.progress.note("Interrupted: writing what has been found so far.")
        for arch in (each for each in archs if not each.is_over):
            arch.findings, arch.troubles = [], [INTERRUPTED]
    described = pool.describe(target)
    findings = asyncio.run(_marked(pool, target, [f for each in archs for f in each.findings]))
    whys = {each.arch: each.why_unchecked(len(trials)) for each in archs}
    is_incomplete = (any if settings.is_named else all)(whys.values())
    found = Hunt(
        target=target.id,
        origin=_origin(described),
        seed=settings.seed,
        examples=settings.examples,
        oracles=tuple(settings.oracles),
        model=settings.model,
        patched=settings.patched,
        seconds=round(time.monotonic() - began, 1),
        cases=sum(each.cases for each in archs),
        worker_peak_mb=max(each.peak_mb for each in archs),
        findings=tuple(findings),
        checked=tuple(arch for arch, why in whys.items() if not why),
        skipped=tuple(Skip(arch, why) for arch, why in whys.items() if why),
        refused=tuple(refusal for each in archs for refusal in each.refusals),
        incomplete=is_incomplete or any(each.troubles for each in archs),
        own_patches=tuple(_installers(pool, target)),
        unread_keys=tuple(key for each in archs for key in each.unread_keys),
    )
    return replace(pool.new_run([described]), hunts=(found,))


def _origin(target: Target) -> Origin:
    version = f"{target.mlx_lm} at {target.commit}" if target.commit else target.mlx_lm
    description = f"mlx-lm {version}, mlx {target.mlx}, {target.platform}, {target.device}"
    return Origin(description, target.mlx_lm if target.kind == "release" else None)


async def _hunt_all(
    pool: Pool, target: Testable, settings: Settings, archs: Sequence[Tally], trials: Sequence[str]
) -> None:
    if settings.patched:
        await _try_own_patches(pool, target)
    deadline = time.monotonic() + settings.seconds

    def done() -> int:
        return sum(each.is_over for each in archs)

    async def hunt_one(place: int, arch: Tally) -> None:
        PLACE.set(place)
        task: dict[str, Any] = {"arch": arch.arch, "real": settings.real_config}
        task |= {"seed": settings.seed, "examples": settings.examples}
        work, side = Work("hunt", task, on_one_core=True), _side(pool, target, settings.patched)

        def show_progress(event: Event) -> None:
            if "caches" in event:
                pool.progress.bar(done(), len(archs), arch.arch)

        arch.take_in(
            await run_cases(pool, side, work, trials, deadline=deadline, on_event=show_progress)
        )
        if arch.findings:
            arch.findings = await _confirmed(pool, target, arch.findings, settings.patched)
        arch.is_over = True
        state = arch.unbuilt or "; ".join([f"{len(arch.findings)} found", *arch.troubles])
        pool.progress.note(f"[{done()}/{len(archs)}] {arch.arch}: {state}")

    await asyncio.gather(*starmap(hunt_one, enumerate(archs)))


async def _try_own_patches(pool: Pool, target: Testable) -> None:
    for patch in (each for each in pool.plan.project.catalog.patches if each.install):
        is_installed = await can_install(pool, target, replace(patch, tests=()))
        if not is_installed and patch.admits(described := pool.describe(target)):
            raise NoAnswer(f"{patch.id} cannot be installed: {described.install_errors[patch.id]}")


def _installers(pool: Pool, target: Testable) -> dict[str, str]:
    """None, unless they have been tried."""
    return installers_on(pool.describe(target), pool.plan.project.catalog.patches)


def _side(pool: Pool, target: Testable, is_patched: bool) -> Side:
    return Side(target, GATED, _installers(pool, target)) if is_patched else Side(target)


async def _confirmed(
    pool: Pool, target: Testable, findings: Sequence[Finding], was_patched: bool
) -> list[Finding]:
    """Run the findings' scripts in new workers, as hunted and after `apply()`."""
    folder = pool.workspace.new_worker_folder()
    scripts.write_files(findings, _origin(pool.describe(target)), folder)
    paths = [str(scripts.script_path(folder, finding)) for finding in findings]

    async def endings(is_patched: bool, no_spare_room: bool = False) -> dict[str, str]:
        work = Work("scripts", {"no_spare_room": no_spare_room}, on_one_core=True)
        ran = await run_cases(pool, _side(pool, target, is_patched), work, paths)
        return {script: result["shows"] for script, result in ran.results.items()}

    patched = await endings(is_patched=True)
    as_hunted = patched if was_patched else await endings(is_patched=False)
    is_chunked = "ChunkedKVCache" in findings[0].caches
    roomless = await endings(is_patched=True, no_spare_room=True) if is_chunked else {}
    return [
        replace(
            finding,
            confirmed=(is_seen := as_hunted.get(path) == (finding.case.raises or "differs")),
            mended=is_seen and patched.get(path) == "",
            needs_spare_room=is_seen and patched.get(path) != "" and roomless.get(path) == "",
        )
        for finding, path in zip(findings, paths, strict=True)
    ]


async def _marked(pool: Pool, target: Testable, findings: Sequence[Finding]) -> list[Finding]:
    """Run the scenarios that may cover the findings: one that holds here covers nothing."""
    wanted = {id for finding in findings for id in known.candidates_for(finding)}
    scenarios = [each for each in pool.plan.project.catalog.scenarios if each.id in wanted]
    results = await run_arm(pool, Side(target), scenarios)
    violated = {result.scenario for result in results if result.outcome == "violated"}
    return [
        replace(each, known=next((id for id in known.candidates_for(each) if id in violated), None))
        for each in findings
    ]
