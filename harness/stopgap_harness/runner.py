"""A whole run: for each target, get its environment and run its arms."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from mlx_stopgap._catalog import PATCHES
from stopgap_harness.arms import ArmRunner
from stopgap_harness.catalog import Catalog
from stopgap_harness.devices import platform_name
from stopgap_harness.errors import NoAnswer
from stopgap_harness.model_folder import locate_weights
from stopgap_harness.progress import Progress
from stopgap_harness.results import GATED, STOCK, Arm, PatchInfo, Result, Run, ScenarioInfo, Target
from stopgap_harness.targets.environments import Environment
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.weights import Weights
from stopgap_harness.workspace import Workspace, new_workspace


@dataclass(frozen=True)
class Plan:
    environments: Sequence[Environment]
    catalog: Catalog
    selection: Catalog
    device: str
    weights: Weights | None
    timeout: float
    jobs: int


def execute(plan: Plan, progress: Progress) -> Run:
    started = datetime.now(UTC).isoformat(timespec="milliseconds")
    unbuilt = _build_environments(plan.environments, progress)
    targets, results, supporting = [], [], []
    with new_workspace() as workspace:
        ready = [each for each in plan.environments if each.release not in unbuilt]
        if plan.weights and ready:
            progress.doing(f"locating {plan.weights.name}")
            plan = replace(plan, weights=locate_weights(plan.weights, ready[0].python, workspace))
        for environment in plan.environments:
            target = _describe(environment, plan)
            if cause := unbuilt.get(environment.release):
                results += _all_errors(target, plan.selection.scenarios, cause)
            else:
                runner = _arm_runner(environment, plan, workspace, progress)
                selected = asyncio.run(_run_arms(runner, target, plan, progress))
                results += selected
                supporting += _confirm_drops(selected, runner, target, plan, progress)
                target = replace(target, **runner.facts)
            targets.append(target)
    model = plan.weights.name if plan.weights else None
    ran = {result.scenario for result in results + supporting}
    return Run(
        started=started,
        model=model,
        targets=tuple(targets),
        patches=plan.selection.patches,
        scenarios=tuple(each for each in plan.catalog.scenarios if each.id in ran),
        results=tuple(results),
        supporting_results=tuple(supporting),
    )


def _confirm_drops(
    results: Sequence[Result], runner: ArmRunner, target: Target, plan: Plan, progress: Progress
) -> list[Result]:
    """Where part of a patch's scenarios shows no fault, run the rest: it may lie among them."""
    stock = {result.scenario: result.outcome for result in results if result.arm == "stock"}
    unproven = [
        patch
        for patch in plan.selection.patches
        if None in (outcomes := set(map(stock.get, patch.scenarios)))
        and not outcomes & {"violated", "error"}
    ]
    if not unproven:
        return []
    names = ", ".join(patch.id for patch in unproven)
    progress.note(f"{target.id}: a verdict on {names} needs the scenarios that -s left out")
    rest = replace(plan, selection=plan.catalog.rest_of(unproven, done=stock))
    return asyncio.run(_run_arms(runner, target, rest, progress))


def _build_environments(environments: Sequence[Environment], progress: Progress) -> dict[str, str]:
    """Return the cause for each release whose environment would not build."""
    causes = {}
    # Unpinned ones first: a mistyped release should be refused before any long wait.
    for environment in sorted(environments, key=lambda each: each.release in PINNED):
        if not environment.is_ready:
            progress.note(f"{environment.release}: building its environment (first use only)")
            try:
                environment.ensure()
            except NoAnswer as error:
                causes[environment.release] = f"the environment would not build: {error}"
    return causes


def _describe(environment: Environment, plan: Plan) -> Target:
    release = environment.release
    return Target(
        id=release,
        mlx_lm=release,
        device=plan.device,
        platform=platform_name(),
        gates_on=tuple(id for id, patch in PATCHES.items() if patch.gate_is_on(release)),
        extra_requirements=tuple(environment.extra_requirements),
    )


def _all_errors(target: Target, scenarios: Sequence[ScenarioInfo], cause: str) -> list[Result]:
    return [Result(target.id, scenario.id, "stock", None, "error", cause) for scenario in scenarios]


def _arm_runner(
    environment: Environment, plan: Plan, workspace: Workspace, progress: Progress
) -> ArmRunner:
    return ArmRunner(
        target=environment.release,
        python=environment.python,
        workspace=workspace,
        device=plan.device,
        timeout=plan.timeout,
        variables=plan.weights.to_environment() if plan.weights else {},
        on_scenario=partial(progress.scenario_started, environment.release),
    )


async def _run_arms(
    runner: ArmRunner, target: Target, plan: Plan, progress: Progress
) -> list[Result]:
    slots = asyncio.Semaphore(plan.jobs)
    scenarios = plan.selection.scenarios

    async def run(arm: Arm, scenarios: Sequence[ScenarioInfo]) -> list[Result]:
        async with slots:
            began = time.monotonic()
            results = await runner.run(arm, scenarios)
            progress.arm_finished(target.id, arm, results, time.monotonic() - began)
            return results

    async def run_forced(patch: PatchInfo) -> list[Result]:
        if patch.id not in target.gates_on:
            violated = {result.scenario for result in await stock if result.outcome == "violated"}
            if not violated & set(patch.scenarios):
                return []
        covered = [scenario for scenario in scenarios if scenario.id in patch.scenarios]
        return await run(Arm("forced", patch.id), covered)

    stock = asyncio.create_task(run(STOCK, scenarios))
    arms = await asyncio.gather(
        stock, run(GATED, scenarios), *map(run_forced, plan.selection.patches)
    )
    return [result for results in arms for result in results]
