"""A whole run: for each target, get its environment and run its arms."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from stopgap_harness.arms import ArmRunner
from stopgap_harness.catalog import Catalog
from stopgap_harness.errors import NoAnswer
from stopgap_harness.model_folder import locate_weights
from stopgap_harness.progress import Progress
from stopgap_harness.results import GATED, STOCK, Arm, Outcome, Result, Run, ScenarioInfo, Target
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


def execute(plan: Plan, progress: Progress) -> Run:
    started = datetime.now(UTC).isoformat(timespec="milliseconds")
    unbuilt = build_environments(plan.environments, progress)
    local = [each for each in plan.environments if not isinstance(each, RemoteServer)]
    with open_rig(plan, progress) as rig:
        with_weights(rig, [each for each in local if each.id not in unbuilt])

        async def test_all() -> list[_Tested]:
            tests = [_test(rig, each, unbuilt.get(each.id)) for each in plan.environments]
            return await asyncio.gather(*tests)

        tested = asyncio.run(test_all())
    ran = {result.scenario for each in tested for result in (*each.results, *each.supporting)}
    return Run(
        started=started,
        model=plan.weights.name if plan.weights else None,
        targets=tuple(each.target for each in tested),
        patches=plan.selection.patches if local else (),
        scenarios=tuple(each for each in plan.catalog.scenarios if each.id in ran),
        results=tuple(result for each in tested for result in each.results),
        supporting_results=tuple(result for each in tested for result in each.supporting),
    )


def build_environments(environments: Sequence[Testable], progress: Progress) -> dict[str, str]:
    """Return the cause for each target whose environment would not build."""
    causes = {}
    # Unpinned ones first: a mistyped release should be refused before any long wait.
    for environment in sorted(environments, key=lambda each: each.id in PINNED):
        if not environment.is_ready:
            progress.note(f"{environment.id}: building its environment (first use only)")
            try:
                environment.ensure()
            except NoAnswer as error:
                causes[environment.id] = f"the environment would not build: {error}"
    return causes


def with_weights(rig: Rig, ready: Sequence[Testable]) -> None:
    """Download the weights of --model once, for all workers."""
    if rig.plan.weights and ready:
        rig.progress.doing(f"locating {rig.plan.weights.name}")
        weights = locate_weights(rig.plan.weights, ready[0].python, rig.workspace)
        rig.plan = replace(rig.plan, weights=weights)


async def _test(rig: Rig, environment: Testable, unbuilt: str | None) -> _Tested:
    target, selection = environment.describe(rig.plan.device), rig.plan.selection
    if unbuilt:
        return _Tested(target, _all_alike(target, selection.scenarios, "error", unbuilt))
    runner = rig.runner(environment)
    if isinstance(environment, RemoteServer):
        return _Tested(target, await _run_on_server(rig, runner, target))
    results = await _run_arms(rig, runner, target, selection)
    supporting = await _confirm_drops(rig, runner, target, results)
    return _Tested(replace(target, **runner.facts), results, supporting)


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
        if None in (outcomes := set(map(stock.get, patch.scenarios)))
        and not outcomes & {"violated", "error"}
    ]
    if not unproven:
        return []
    names = ", ".join(patch.id for patch in unproven)
    rig.progress.note(f"{target.id}: a verdict on {names} needs the scenarios that -s left out")
    return await _run_arms(rig, runner, target, rig.plan.catalog.rest_of(unproven, done=stock))


async def _run_arms(
    rig: Rig, runner: ArmRunner, target: Target, selection: Catalog
) -> list[Result]:
    scenarios = selection.scenarios

    async def run_forced(patch_id: str, covered: Collection[str]) -> list[Result]:
        await asyncio.wait([stock, gated], return_when=asyncio.FIRST_COMPLETED)
        if patch_id not in runner.facts.get("gates_on", ()):
            await gated  # Only it can say which gates are on.
        if patch_id not in runner.facts.get("gates_on", target.gates_on):
            violated = {result.scenario for result in await stock if result.outcome == "violated"}
            if violated.isdisjoint(covered):
                return []
        arm = Arm("forced", patch_id)
        return await rig.run(runner, arm, [each for each in scenarios if each.id in covered])

    stock, gated = (asyncio.create_task(rig.run(runner, arm, scenarios)) for arm in (STOCK, GATED))
    forced = [run_forced(patch.id, patch.scenarios) for patch in selection.patches]
    return [result for results in await asyncio.gather(stock, gated, *forced) for result in results]


def _all_alike(
    target: Target, scenarios: Sequence[ScenarioInfo], outcome: Outcome, detail: str
) -> list[Result]:
    return [Result(target.id, each.id, "stock", None, outcome, detail) for each in scenarios]
