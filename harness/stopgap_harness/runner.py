"""A whole run: for each target, get its environment and run its arms."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from stopgap_harness.arms import ArmRunner
from stopgap_harness.bench.figures import Throughput, ThroughputComparison
from stopgap_harness.bench.throughput import measure_throughput
from stopgap_harness.catalog import Catalog
from stopgap_harness.devices import check_mlx_runs_on, describe_host, platform_name
from stopgap_harness.errors import NoAnswer
from stopgap_harness.model_folder import locate_weights
from stopgap_harness.progress import Progress
from stopgap_harness.results import (
    GATED,
    STOCK,
    Arm,
    Outcome,
    PatchInfo,
    Result,
    Run,
    ScenarioInfo,
    Target,
)
from stopgap_harness.rig import Plan, Rig, open_rig
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.targets.servers import RemoteServer, without_api_key

__all__ = ["Plan", "build_environments", "execute", "with_weights"]

_NOT_ASKED = "not run, as it may end the server: ask for it with --may-crash"


@dataclass(frozen=True)
class _Tested:
    target: Target
    results: Sequence[Result]
    supporting: Sequence[Result] = ()
    runner: ArmRunner | None = None  # If mlx-lm ran in workers of ours.


def execute(plan: Plan, progress: Progress) -> Run:
    started = datetime.now(UTC).isoformat(timespec="milliseconds")
    unbuilt = build_environments(plan.environments, progress)
    local = [each for each in plan.environments if not isinstance(each, RemoteServer)]
    with open_rig(plan, progress) as rig:
        with_weights(rig, [each for each in local if each.id not in unbuilt])
        tested = asyncio.run(_test_all(rig, unbuilt))
        timed = _time_all(rig, tested) if plan.measures_throughput else []
    ran = {result.scenario for each in tested for result in (*each.results, *each.supporting)}
    return Run(
        started=started,
        model=plan.weights.name if plan.weights else None,
        targets=tuple(each.target for each in tested),
        patches=plan.selection.patches if local else (),
        scenarios=tuple(each for each in plan.catalog.scenarios if each.id in ran),
        results=tuple(result for each in tested for result in each.results),
        supporting_results=tuple(result for each in tested for result in each.supporting),
        throughput=tuple(figure for figures, _ in timed for figure in figures),
        throughput_comparisons=tuple(comparison for _, comparison in timed),
        host=describe_host(),
    )


def build_environments(environments: Sequence[Testable], progress: Progress) -> dict[str, str]:
    """Return the cause for each target whose environment would not build."""
    causes = {}
    # Unpinned ones first: a mistyped release should be refused before any long wait.
    for environment in sorted(environments, key=lambda each: each.id in PINNED):
        if not environment.is_ready:
            if environment.setup().has_our_mlx:
                check_mlx_runs_on(platform_name())
            progress.note(f"Downloading {environment.downloads} (first use only)")
            try:
                environment.ensure()
            except NoAnswer as error:
                causes[environment.id] = f"the environment would not build: {error}"
    return causes


def with_weights(rig: Rig, ready: Sequence[Testable]) -> None:
    """Download the weights of --model once, for all workers."""
    if rig.plan.weights and ready:
        if not rig.plan.weights.folder:
            rig.progress.note(
                f"Downloading {rig.plan.weights.name} from Hugging Face, unless cached"
            )
        weights = locate_weights(rig.plan.weights, ready[0].python, rig.workspace)
        rig.plan = replace(rig.plan, weights=weights)


async def _test_all(rig: Rig, unbuilt: Mapping[str, str]) -> list[_Tested]:
    targets = rig.plan.environments
    # Enough at once to fill every slot, and no more, so that they finish one after another.
    places = asyncio.Semaphore(max(2, rig.plan.jobs))
    under_way: list[str] = []
    done = 0

    def show_bar() -> None:
        rig.progress.bar(done, len(targets), f"scenarios on {', '.join(under_way)}")

    async def test(environment: Testable) -> _Tested:
        nonlocal done
        async with places:
            began = time.monotonic()
            under_way.append(environment.id)
            show_bar()
            tested = await _test(rig, environment, unbuilt.get(environment.id))
        under_way.remove(environment.id)
        done += 1
        show_bar()
        summary = f"{_tally(tested)} ({time.monotonic() - began:.0f} s)"
        rig.progress.milestone(f"[{done}/{len(targets)}] {environment.id}: {summary}")
        return tested

    return await asyncio.gather(*map(test, targets))


def _tally(tested: _Tested) -> str:
    stock = [result.outcome for result in tested.results if result.arm == "stock"]
    errors = f", {stock.count('error')} in error" if "error" in stock else ""
    return f"{stock.count('violated')} of {len(stock)} scenarios show a fault{errors}"


def _time_all(
    rig: Rig, tested: Sequence[_Tested]
) -> list[tuple[list[Throughput], ThroughputComparison]]:
    # Where no scenario could run, a benchmark would only fail in the same way.
    runners = [
        each.runner
        for each in tested
        if each.runner and any(result.outcome != "error" for result in each.results)
    ]
    timed = []
    for done, runner in enumerate(runners):
        rig.progress.bar(done, len(runners), f"throughput on {runner.target}")
        timed.append(measure_throughput(runner, rig.plan.weights))
    return timed


async def _test(rig: Rig, environment: Testable, unbuilt: str | None) -> _Tested:
    target, selection = environment.describe(rig.plan.device), rig.plan.selection
    if unbuilt:
        return _Tested(target, _all_alike(target, selection.scenarios, "error", unbuilt))
    runner = rig.runner(environment)
    if isinstance(environment, RemoteServer):
        return _Tested(target, await _run_on_server(rig, runner, target))
    results = await _run_arms(rig, runner, target, selection)
    supporting = await _confirm_drops(rig, runner, target, results)
    target = replace(target, **runner.facts, changes=dict(sorted(runner.changes.items())))
    gates_on = (*target.gates_on, *runner.own_gates_on)
    return _Tested(replace(target, gates_on=gates_on), results, supporting, runner)


async def _run_on_server(rig: Rig, runner: ArmRunner, target: Target) -> list[Result]:
    # The safe ones first: nobody restarts this server.
    scenarios = sorted(
        (s for s in rig.plan.selection.scenarios if s.http), key=lambda s: s.may_crash
    )
    left_out = [each for each in scenarios if each.may_crash and each.id not in rig.plan.may_crash]
    results = await rig.run(runner, STOCK, [each for each in scenarios if each not in left_out])
    return [
        *map(without_api_key, results),
        *_all_alike(target, left_out, "not_applicable", _NOT_ASKED),
    ]


async def _confirm_drops(
    rig: Rig, runner: ArmRunner, target: Target, results: Sequence[Result]
) -> list[Result]:
    """Where part of a patch's scenarios shows no fault, run the rest: it may lie among them."""
    stock = {result.scenario: result.outcome for result in results if result.arm == "stock"}
    unproven = [
        patch
        for patch in rig.plan.selection.patches
        if not patch.feature
        and None in (outcomes := set(map(stock.get, patch.scenarios)))
        and not outcomes & {"violated", "error"}
    ]
    if not unproven:
        return []
    names = ", ".join(patch.id for patch in unproven)
    rig.progress.doing(f"{target.id}: a verdict on {names} needs the scenarios that -s left out")
    return await _run_arms(rig, runner, target, rig.plan.catalog.rest_of(unproven, done=stock))


async def _run_arms(
    rig: Rig, runner: ArmRunner, target: Target, selection: Catalog
) -> list[Result]:
    scenarios = selection.scenarios

    async def is_gate_on(patch: PatchInfo) -> bool:
        if patch.install:
            await stock  # For the versions of the target's packages.
            return patch.admits(replace(target, **runner.facts))
        await asyncio.wait([stock, gated], return_when=asyncio.FIRST_COMPLETED)
        if "gates_on" not in runner.facts:
            await gated  # Only it can say.
        return patch.id in runner.facts.get("gates_on", target.gates_on)

    async def run_forced(patch: PatchInfo) -> list[Result]:
        if not await is_gate_on(patch):
            violated = {result.scenario for result in await stock if result.outcome == "violated"}
            if patch.feature or violated.isdisjoint(patch.scenarios):
                return []
        elif patch.install and patch.id not in runner.own_gates_on:
            runner.own_gates_on.append(patch.id)
        covered = [each for each in scenarios if each.id in patch.scenarios]
        return await rig.run(runner, Arm("forced", patch.id), covered)

    async def run_gated() -> list[Result]:
        await asyncio.gather(*(forced[patch.id] for patch in selection.patches if patch.install))
        return await rig.run(runner, GATED, scenarios)

    stock = asyncio.create_task(rig.run(runner, STOCK, scenarios))
    gated = asyncio.create_task(run_gated())
    forced = {patch.id: asyncio.create_task(run_forced(patch)) for patch in selection.patches}
    arms = await asyncio.gather(stock, gated, *forced.values())
    return [result for results in arms for result in results]


def _all_alike(
    target: Target, scenarios: Sequence[ScenarioInfo], outcome: Outcome, detail: str
) -> list[Result]:
    return [Result(target.id, each.id, "stock", None, outcome, detail) for each in scenarios]
