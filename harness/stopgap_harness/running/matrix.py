"""Runs the selected scenarios on each target, in each arm that a verdict needs."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import starmap

from stopgap_harness.project.catalog import Catalog
from stopgap_harness.records.catalog import (
    GATED,
    STOCK,
    Arm,
    PatchInfo,
    ScenarioInfo,
    gated_installers_on,
)
from stopgap_harness.records.comparisons import InputComparison
from stopgap_harness.records.own_tests import OwnTest
from stopgap_harness.records.runs import Outcome, Result, Run
from stopgap_harness.records.targets import Target
from stopgap_harness.running.accounting import with_accounts
from stopgap_harness.running.arms import run_arm
from stopgap_harness.running.comparing import compare_patches, with_starts
from stopgap_harness.running.own_tests import try_patch
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.readiness import import_trouble
from stopgap_harness.running.replaced_code import with_upstream
from stopgap_harness.running.searches import wanted_on
from stopgap_harness.running.sides import Side
from stopgap_harness.running.slots import PLACE
from stopgap_harness.running.untested import Tried, across_targets, try_each
from stopgap_harness.system.processes import in_thread
from stopgap_harness.system.progress import Countdown
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.targets.servers import RemoteServer, without_api_key
from stopgap_harness.wire.shortages import shortage_behind

_NOT_ASKED = "not run, as it may end the server: ask for it with --may-crash"


@dataclass(frozen=True)
class _Tested:
    target: Target
    results: Sequence[Result]
    supporting: Sequence[Result] = ()
    comparisons: Sequence[InputComparison] = ()
    tests: Sequence[OwnTest] = ()
    untested: Sequence[Tried] = ()


def in_running_order(targets: Sequence[Testable]) -> list[Testable]:
    """What the user named beyond the pinned releases, and then those, newest first."""
    newest_first = list(reversed(PINNED))
    return sorted(targets, key=lambda t: newest_first.index(t.id) if t.id in PINNED else -1)


def needed_at_the_start(targets: Sequence[Testable]) -> list[Testable]:
    """A mistyped release is refused at once. Pinned ones can download while others run."""
    first, *later = in_running_order(targets)
    return [first, *(each for each in later if each.id not in PINNED)]


async def run_matrix(
    pool: Pool,
    targets: Sequence[Testable],
    unbuilt: dict[str, str],
    on_first: Callable[[Run], None] = lambda run: None,
    served: Sequence[InputComparison] = (),
) -> Run:
    """`unbuilt` is what `pool.prepare` returned, at least for those `needed_at_the_start`.

    If other targets follow the first, `on_first` gets its part of the run as soon as that is done.
    """
    # Enough at once to fill every slot, and no more, so that they finish one after another.
    places, downloading = asyncio.Semaphore(max(2, pool.plan.jobs)), asyncio.Lock()
    countdown = Countdown(pool.progress, len(targets))
    tested: dict[str, _Tested] = {}

    async def test(place: int, target: Testable) -> None:
        PLACE.set(place)
        cause = unbuilt.get(target.id)
        if target.id in PINNED and not cause:
            async with downloading:
                cause = (await in_thread(lambda: pool.prepare([target]))).get(target.id)
        async with places:
            countdown.start(target.id)
            tested[target.id] = await _test_if_possible(pool, target, cause, len(targets))
        countdown.finish(target.id, _tally(tested[target.id]))
        # A patch with no test has no verdict until all targets are done.
        is_told = not (tested[target.id].untested or tested[target.id].target.trouble)
        if place == 0 and len(tested) < len(targets) and is_told:
            on_first(_record(pool, [target], [tested[target.id]]))

    await asyncio.gather(*starmap(test, enumerate(in_running_order(targets))))
    run = _record(pool, targets, [tested[each.id] for each in targets])
    run = _without_failed_guesses(run, served)
    tried = [each for target in run.targets_by_release() for each in tested[target.id].untested]
    needed = {each.patch for each in run.tests if each.shows == "fault"}
    by_patch = {p.id: [each for each in tried if each.record.patch == p.id] for p in run.patches}
    rows = await asyncio.gather(
        *(across_targets(pool, by_patch[id], id in needed) for id in by_patch)
    )
    compared = (*run.comparisons, *(each for row in rows for each in row))
    run = with_upstream(
        replace(run, comparisons=compared, served=tuple(served)), targets, pool.plan.project
    )
    return await with_accounts(pool, run, targets)


def _without_failed_guesses(run: Run, served: Sequence[InputComparison]) -> Run:
    """If the project's server installs a patch, it is no matter that our guess at it does not."""
    guessed = {each.id for each in run.patches if each.is_guessed}
    ran = {(each.target, each.patch) for each in served if each.inputs and each.patch in guessed}

    def errors_on(target: Target) -> dict[str, str]:
        return {id: why for id, why in target.install_errors.items() if (target.id, id) not in ran}

    return replace(run, targets=tuple(replace(t, install_errors=errors_on(t)) for t in run.targets))


def _record(pool: Pool, targets: Sequence[Testable], tested: Sequence[_Tested]) -> Run:
    ran = {result.scenario for each in tested for result in (*each.results, *each.supporting)}
    are_urls = all(isinstance(each, RemoteServer) for each in targets)
    return replace(
        pool.new_run(each.target for each in tested),
        patches=() if are_urls else pool.plan.selection.patches,
        scenarios=tuple(each for each in pool.plan.project.catalog.scenarios if each.id in ran),
        results=tuple(result for each in tested for result in each.results),
        supporting_results=tuple(result for each in tested for result in each.supporting),
        comparisons=tuple(comparison for each in tested for comparison in each.comparisons),
        tests=tuple(test for each in tested for test in each.tests),
        reused=sum(pool.store.reused[each.target.id] for each in tested),
    )


def _tally(tested: _Tested) -> str:
    if tested.target.trouble:
        return "could not be tested"
    stock = [result.outcome for result in tested.results if result.arm == "stock"]
    errors = f", {stock.count('error')} in error" if "error" in stock else ""
    shown = sum(test.shows == "fault" for test in tested.tests)
    counts = [f"{stock.count('violated')} of {len(stock)} scenarios"] if stock else []
    counts += [f"{shown} of {len(tested.tests)} tests"] if tested.tests else []
    changing = sum(each.record.shows_a_change for each in tested.untested)
    parts = [f"{' and '.join(counts)} show a fault{errors}"] if counts else []
    if tested.untested:
        parts.append(f"{changing} of {len(tested.untested)} patches change an answer")
    return "; ".join(parts) or "done"


async def _test_if_possible(
    pool: Pool, target: Testable, trouble: str | None, among: int
) -> _Tested:
    try:
        if not (trouble := trouble or await import_trouble(pool, target)):
            return await _test(pool, target, among)
    except (MemoryError, OSError) as error:
        if not (trouble := shortage_behind(error)):
            raise
    errors = _all_alike(target, pool.plan.selection.scenarios, "error", trouble)
    errors = [replace(each, outside_trouble=True) for each in errors]
    del pool.store.reused[target.id]
    return _Tested(replace(pool.describe(target), trouble=trouble), errors)


async def _test(pool: Pool, target: Testable, among: int) -> _Tested:
    selection = pool.plan.selection
    if isinstance(target, RemoteServer):
        return _Tested(pool.describe(target), await _run_at_url(pool, target))
    results = await _run_arms(pool, target, selection)
    supporting = await _run_what_drops_need(pool, target, results)
    tests = await asyncio.gather(*(try_patch(pool, target, each) for each in selection.patches))
    # Where a test shows the fault, the patch is needed whatever a workload says.
    untested = [
        patch
        for patch, its_tests in zip(selection.patches, tests, strict=True)
        if patch.install and not (patch.scenarios or patch.feature)
        if not any(test.shows == "fault" for test in its_tests)
    ]
    tried = await try_each(pool, target, untested)
    described = pool.describe(target)
    own = [patch.id for patch in selection.patches if patch.is_own and patch.admits(described)]
    changes = dict(sorted(described.changes.items()))
    described = replace(described, gates_on=(*described.gates_on, *own), changes=changes)
    stock = results + supporting
    runnable = [patch for patch in selection.patches if patch.install or not patch.is_own]
    asked = [wanted_on(pool, p, described, _baseline(p, stock), among) for p in runnable]
    wanted = [each for each in asked if each]
    if among > 1:  # One target alone lets no patch of a project's go.
        wanted = await asyncio.gather(*(with_starts(pool, target, each) for each in wanted))
    comparisons = await compare_patches(pool, target, wanted)
    every_test = [test for row in tests for test in row]
    return _Tested(described, results, supporting, comparisons, every_test, tried)


def _baseline(patch: PatchInfo, results: Sequence[Result]) -> dict[str, Outcome]:
    return {r.scenario: r.outcome for r in results if Arm(r.arm, r.patch) == patch.baseline}


async def _run_at_url(pool: Pool, server: Testable) -> list[Result]:
    # The safe ones first: nobody restarts this server.
    http = sorted((s for s in pool.plan.selection.scenarios if s.http), key=lambda s: s.may_crash)
    allowed = [each for each in http if pool.plan.may_run_at_a_url(each)]
    return [
        *map(without_api_key, await run_arm(pool, Side(server), allowed)),
        *_all_alike(server, [s for s in http if s not in allowed], "not_applicable", _NOT_ASKED),
    ]


async def _run_what_drops_need(
    pool: Pool, target: Testable, results: Sequence[Result]
) -> list[Result]:
    """Where part of a patch's scenarios shows no fault, run the rest: it may lie among them."""
    stock = {result.scenario: result.outcome for result in results if result.arm == "stock"}
    unproven = [
        patch
        for patch in pool.plan.selection.patches
        if not patch.feature
        and None in (outcomes := set(map(_baseline(patch, results).get, patch.scenarios)))
        and not outcomes & {"violated", "error"}
    ]
    if not unproven:
        return []
    names = ", ".join(patch.id for patch in unproven)
    pool.progress.doing(f"{target.id}: a verdict on {names} needs the scenarios that -s left out")
    return await _run_arms(pool, target, pool.plan.project.catalog.rest_of(unproven, done=stock))


async def _run_arms(pool: Pool, target: Testable, selection: Catalog) -> list[Result]:
    scenarios = selection.scenarios

    async def is_gate_on(patch: PatchInfo) -> bool:
        if patch.is_own:
            await stock  # For the versions of the target's packages.
            return patch.admits(pool.describe(target))
        await asyncio.wait([stock, gated], return_when=asyncio.FIRST_COMPLETED)
        if "gates_on" not in pool.facts[target.id]:
            await gated  # Only that arm asks apply().
        return patch.id in pool.describe(target).gates_on

    async def run_forced(patch: PatchInfo) -> list[Result]:
        covered = [each for each in scenarios if each.id in patch.scenarios]
        off = []
        if patch.baseline != STOCK:
            off = await run_arm(pool, Side.of(target, patch, is_on=False), covered)
        if not await is_gate_on(patch):
            before = _baseline(patch, off + await stock)
            if patch.feature or "violated" not in map(before.get, patch.scenarios):
                return off
        return off + await run_arm(pool, Side.of(target, patch, is_on=True), covered)

    async def run_gated() -> list[Result]:
        await asyncio.gather(*(forced[patch.id] for patch in selection.patches if patch.is_own))
        installers = gated_installers_on(pool.describe(target), pool.plan.selection.patches)
        return await run_arm(pool, Side(target, GATED, installers), scenarios)

    stock = asyncio.create_task(run_arm(pool, Side(target), scenarios))
    gated = asyncio.create_task(run_gated())
    forced = {patch.id: asyncio.create_task(run_forced(patch)) for patch in selection.patches}
    arms = await asyncio.gather(stock, gated, *forced.values())
    return [result for results in arms for result in results]


def _all_alike(
    target: Testable, scenarios: Sequence[ScenarioInfo], outcome: Outcome, detail: str
) -> list[Result]:
    return [Result(target.id, each.id, "stock", None, outcome, detail) for each in scenarios]
