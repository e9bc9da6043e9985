"""A whole run: for each target, get its environment and run its arms."""

import asyncio
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from stopgap_harness.arms import ArmRunner
from stopgap_harness.catalog import Catalog
from stopgap_harness.errors import NoAnswer
from stopgap_harness.model_folder import locate_weights
from stopgap_harness.progress import Progress
from stopgap_harness.results import GATED, STOCK, Arm, Outcome, Result, Run, ScenarioInfo, Target
from stopgap_harness.server_settings import API_KEY, ServerSettings
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.targets.servers import RemoteServer, api_key, without_api_key
from stopgap_harness.weights import Weights
from stopgap_harness.workspace import Workspace, new_workspace

_NOT_ASKED = "not run, as it may end the server: ask for it with --may-crash"


@dataclass(frozen=True)
class Plan:
    environments: Sequence[Testable]
    catalog: Catalog
    selection: Catalog
    device: str
    weights: Weights | None
    timeout: float
    jobs: int
    # Of the scenarios that may end a server, those to run against a URL all the same.
    may_crash: Collection[str] = ()


def execute(plan: Plan, progress: Progress) -> Run:
    started = datetime.now(UTC).isoformat(timespec="milliseconds")
    unbuilt = _build_environments(plan.environments, progress)
    targets, results, supporting = [], [], []
    with new_workspace() as workspace:
        local = [each for each in plan.environments if not isinstance(each, RemoteServer)]
        ready = [each for each in local if each.id not in unbuilt]
        if plan.weights and ready:
            progress.doing(f"locating {plan.weights.name}")
            plan = replace(plan, weights=locate_weights(plan.weights, ready[0].python, workspace))
        for environment in plan.environments:
            target = environment.describe(plan.device)
            if cause := unbuilt.get(environment.id):
                results += _all_alike(target, plan.selection.scenarios, "error", cause)
            elif isinstance(environment, RemoteServer):
                runner = _arm_runner(environment, plan, workspace, progress)
                results += _run_on_server(runner, target, plan, progress)
            else:
                runner = _arm_runner(environment, plan, workspace, progress)
                selected = asyncio.run(_run_arms(runner, target, plan, progress))
                results += selected
                supporting += _confirm_drops(selected, runner, target, plan, progress)
                target = replace(target, **runner.facts)
            targets.append(target)
    ran = {result.scenario for result in results + supporting}
    return Run(
        started=started,
        model=plan.weights.name if plan.weights else None,
        targets=tuple(targets),
        patches=plan.selection.patches if local else (),
        scenarios=tuple(each for each in plan.catalog.scenarios if each.id in ran),
        results=tuple(results),
        supporting_results=tuple(supporting),
    )


def _run_on_server(
    runner: ArmRunner, target: Target, plan: Plan, progress: Progress
) -> list[Result]:
    # The safe ones first: nobody restarts this server.
    scenarios = sorted((s for s in plan.selection.scenarios if s.http), key=lambda s: s.may_crash)
    left_out = [each for each in scenarios if each.may_crash and each.id not in plan.may_crash]
    asked = [each for each in scenarios if each not in left_out]
    results = asyncio.run(_run_arm(runner, STOCK, asked, progress))
    return [
        *map(without_api_key, results),
        *_all_alike(target, left_out, "not_applicable", _NOT_ASKED),
    ]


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


def _build_environments(environments: Sequence[Testable], progress: Progress) -> dict[str, str]:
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


def _all_alike(
    target: Target, scenarios: Sequence[ScenarioInfo], outcome: Outcome, detail: str
) -> list[Result]:
    return [Result(target.id, each.id, "stock", None, outcome, detail) for each in scenarios]


def _arm_runner(
    environment: Testable, plan: Plan, workspace: Workspace, progress: Progress
) -> ArmRunner:
    variables = plan.weights.to_environment() if plan.weights else {}
    if isinstance(environment, RemoteServer):
        settings = ServerSettings(environment.url, environment.served_model)
        variables = settings.to_environment() | {API_KEY: api_key()}
    return ArmRunner(
        target=environment.id,
        python=environment.python,
        workspace=workspace,
        device=plan.device,
        timeout=plan.timeout,
        variables=variables,
        on_scenario=partial(progress.scenario_started, environment.id),
        packages=plan.catalog.gated_packages(),
    )


async def _run_arms(
    runner: ArmRunner, target: Target, plan: Plan, progress: Progress
) -> list[Result]:
    slots = asyncio.Semaphore(plan.jobs)
    scenarios = plan.selection.scenarios

    async def run(arm: Arm, scenarios: Sequence[ScenarioInfo]) -> list[Result]:
        async with slots:
            return await _run_arm(runner, arm, scenarios, progress)

    async def run_forced(patch_id: str, covered: Collection[str]) -> list[Result]:
        await asyncio.wait([stock, gated], return_when=asyncio.FIRST_COMPLETED)
        if patch_id not in runner.facts.get("gates_on", ()):
            await gated  # Only it can say which gates are on.
        if patch_id not in runner.facts.get("gates_on", target.gates_on):
            violated = {result.scenario for result in await stock if result.outcome == "violated"}
            if violated.isdisjoint(covered):
                return []
        return await run(Arm("forced", patch_id), [s for s in scenarios if s.id in covered])

    stock, gated = (asyncio.create_task(run(arm, scenarios)) for arm in (STOCK, GATED))
    forced = [run_forced(patch.id, patch.scenarios) for patch in plan.selection.patches]
    return [result for results in await asyncio.gather(stock, gated, *forced) for result in results]


async def _run_arm(
    runner: ArmRunner, arm: Arm, scenarios: Sequence[ScenarioInfo], progress: Progress
) -> list[Result]:
    began = time.monotonic()
    results = await runner.run(arm, scenarios)
    progress.arm_finished(runner.target, arm, results, time.monotonic() - began)
    return results
