"""A hunt on one target: a worker for each architecture, and then the scripts of its findings."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from stopgap_harness.arms import ArmRunner
from stopgap_harness.hunt import known, scripts, workers
from stopgap_harness.hunt.results import (
    ORACLE_OF,
    Case,
    Finding,
    Hunt,
    Oracle,
    Origin,
    Refusal,
    Skip,
)
from stopgap_harness.hunt.workers import OUT_OF_TIME, Told
from stopgap_harness.results import STOCK, Run, Target
from stopgap_harness.rig import Rig
from stopgap_harness.targets.environments import Testable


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


@dataclass
class _Progress:
    """How far one architecture has got."""

    arch: str
    pending: list[str]  # Trials.
    findings: list[Finding] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    unbuilt: str | None = None
    troubles: list[str] = field(default_factory=list)
    cases: int = 0
    peak_mb: int = 0

    def follow(self, told: Told) -> None:
        caches = [name for event in told.having("caches") for name in event["caches"]]
        for event in told.having("finding"):
            case = Case(**event["finding"])
            oracle, detail = ORACLE_OF[case.trial], event["detail"]
            self.findings.append(Finding(case.id, self.arch, oracle, case, detail, tuple(caches)))
        for event in told.having("searched"):
            self.pending.remove(trial := event["searched"])
            if event.get("error"):
                self.troubles.append(f"the trial {trial} does not fit this code: {event['error']}")
            elif event["refusal"] is not None:
                self.refusals.append(Refusal(self.arch, ORACLE_OF[trial], trial, event["refusal"]))
        self.cases += len(told.having("arguments"))
        self.peak_mb = max([self.peak_mb, *(each["peak_mb"] for each in told.having("peak_mb"))])
        for event in told.having("unbuilt"):
            self.unbuilt, self.pending = f"it could not be built: {event['unbuilt']}", []
            if event["unbuilt"].startswith("SystemExit"):
                self.unbuilt += f" ({told.last_words})"
        if told.trouble and self.pending:
            self._give_up_on_trial(told)

    def _give_up_on_trial(self, told: Told) -> None:
        if told.trouble == OUT_OF_TIME:
            self.troubles.append(OUT_OF_TIME)
        elif cases := told.having("arguments"):
            arguments = json.dumps(cases[-1]["arguments"])
            self.troubles.append(f"{told.trouble} in {cases[-1]['trial']}, on {arguments}")
            del self.pending[0]
            return
        else:
            self.troubles.append(f"{told.trouble} before any trial. {told.last_words}".strip())
        self.pending = []

    def why_unchecked(self, trials: int) -> str | None:
        if len(self.refusals) == trials:
            return f"mlx-lm refuses every trial: {self.refusals[0].why}"
        return self.unbuilt or "; ".join(self.troubles) or None


def hunt(rig: Rig, testable: Testable, settings: Settings) -> Run:
    started, began = datetime.now(UTC).isoformat(timespec="milliseconds"), time.monotonic()
    runner, target = rig.runner(testable), testable.describe(rig.plan.device)
    trials = [trial for trial, oracle in ORACLE_OF.items() if oracle in settings.oracles]
    archs = [_Progress(arch, list(trials)) for arch in settings.archs]
    asyncio.run(_hunt_all(rig, runner, target, settings, archs))
    target = replace(target, **runner.facts)
    findings = asyncio.run(_marked(rig, runner, [f for each in archs for f in each.findings]))
    whys = {each.arch: each.why_unchecked(len(trials)) for each in archs}
    is_incomplete = (any if settings.is_named else all)(whys.values())
    found = Hunt(
        target=target.id,
        origin=_origin(target),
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
    )
    return Run(started, None, (target,), (), (), (), hunts=(found,))


def _origin(target: Target) -> Origin:
    version = f"{target.mlx_lm} at {target.commit}" if target.commit else target.mlx_lm
    description = f"mlx-lm {version}, mlx {target.mlx}, {target.platform}, {target.device}"
    return Origin(description, target.mlx_lm if target.kind == "release" else None)


async def _hunt_all(
    rig: Rig, runner: ArmRunner, target: Target, settings: Settings, archs: Sequence[_Progress]
) -> None:
    deadline = time.monotonic() + settings.seconds
    finished: list[str] = []

    async def hunt_one(arch: _Progress) -> None:
        async with rig.slot() as core:
            perform = partial(workers.perform, runner, core)
            if time.monotonic() > deadline:
                arch.troubles.append(OUT_OF_TIME)
                return
            rig.progress.bar(len(finished), len(archs), arch.arch)
            while arch.pending:
                task = {
                    "arch": arch.arch,
                    "real": settings.real_config,
                    "trials": arch.pending,
                    "seed": settings.seed,
                    "examples": settings.examples,
                }
                arch.follow(await perform(task, settings.patched, deadline))
            if arch.findings:
                folder = rig.workspace.new_worker_folder()
                scripts.write_files(arch.findings, _origin(target), folder)
                arch.findings = await _confirmed(arch.findings, folder, perform, settings.patched)
        finished.append(arch.arch)
        state = arch.unbuilt or "; ".join([f"{len(arch.findings)} found", *arch.troubles])
        rig.progress.note(f"[{len(finished)}/{len(archs)}] {arch.arch}: {state}")

    await asyncio.gather(*map(hunt_one, archs))


async def _confirmed(
    findings: Sequence[Finding],
    folder: Path,
    perform: Callable[..., Awaitable[Told]],
    was_patched: bool,
) -> list[Finding]:
    """Run the findings' scripts in new workers, as hunted and after `apply()`."""
    paths = [str(scripts.script_path(folder, finding)) for finding in findings]

    async def endings(is_patched: bool) -> dict[str, str]:
        told = await perform({"scripts": paths}, is_patched)
        return {event["script"]: event["shows"] for event in told.having("script")}

    patched = await endings(is_patched=True)
    as_hunted = patched if was_patched else await endings(is_patched=False)
    return [
        replace(
            finding,
            confirmed=(is_seen := as_hunted.get(path) == (finding.case.raises or "differs")),
            mended=is_seen and patched.get(path) == "",
        )
        for finding, path in zip(findings, paths, strict=True)
    ]


async def _marked(rig: Rig, runner: ArmRunner, findings: Sequence[Finding]) -> list[Finding]:
    """Run the scenarios that may cover the findings: one that holds here covers nothing."""
    wanted = {id for finding in findings for id in known.candidates_for(finding)}
    scenarios = [each for each in rig.plan.catalog.scenarios if each.id in wanted]
    results = await rig.run(runner, STOCK, scenarios) if scenarios else []
    violated = {result.scenario for result in results if result.outcome == "violated"}
    return [
        replace(each, known=next((id for id in known.candidates_for(each) if id in violated), None))
        for each in findings
    ]
