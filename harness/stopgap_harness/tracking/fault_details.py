"""All that runs can tell about one patch or scenario."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stopgap_harness.judging.verdicts import fault_on
from stopgap_harness.project.catalog import source_of
from stopgap_harness.records.catalog import STOCK
from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target
from stopgap_harness.running.comparing import compare_patches
from stopgap_harness.running.matrix import run_matrix
from stopgap_harness.running.own_tests import replaced_by
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.searches import Wanted
from stopgap_harness.targets.environments import Testable
from stopgap_harness.tracking.fault_finder import Fault


@dataclass(frozen=True)
class Showing:
    """One way in which the fault shows on a target."""

    selection: tuple[str, str]  # The option of `run` that repeats it.
    name: str  # Of a scenario, a project's own test or a workload.
    detail: str
    input: dict[str, Any] | None = None  # A generated one.


@dataclass(frozen=True)
class Example:
    target: Target  # The newest that has the fault.
    showing: Showing
    first_bad: str | None  # The release from which it has been there without a break.
    is_first_tested: bool
    source: str | None = None  # The scenario's.
    # The smallest generated input on which stock is wrong: its family, itself and what is wrong.
    smallest: tuple[str, dict[str, Any], str] | None = None


@dataclass(frozen=True)
class FaultDetails:
    fault: Fault
    run: Run
    replaces: list[str]
    example: Example | None


async def details_of(pool: Pool, fault: Fault, targets: Sequence[Testable]) -> FaultDetails:
    run = await run_matrix(pool, targets, pool.prepare(targets))
    by_id, tested = {each.id: each for each in targets}, run.targets_by_release()
    faulty = [each for each in tested if showing_on(run, fault, each)]
    newest, replaces = by_id[(faulty or tested)[-1].id], []
    if fault.patch and newest.is_ready:
        replaces = await replaced_by(pool, newest, fault.patch)
    if not faulty:
        return FaultDetails(fault, run, replaces, None)
    showing = showing_on(run, fault, faulty[-1])
    assert showing
    releases = [t for t in tested[: tested.index(faulty[-1]) + 1] if t.kind == "release"]
    first = None
    while releases and releases[-1] in faulty:
        first = releases.pop().id
    sources = (source_of(s, pool.plan.project.root) for s in run.scenarios if s.id == showing.name)
    smallest: tuple[str, dict[str, Any], str] | None
    if showing.input is None:
        smallest = await _smallest_input(pool, fault, newest)
    else:
        smallest = showing.name, showing.input, showing.detail
    example = Example(faulty[-1], showing, first, not releases, next(sources, None), smallest)
    return FaultDetails(fault, run, replaces, example)


def showing_on(run: Run, fault: Fault, target: Target) -> Showing | None:
    if fault.patch is None:
        result = run.results_of(target, STOCK).get(fault.id)
        is_violated = result and result.outcome == "violated"
        return (
            Showing(("-s", fault.id), fault.id, result.detail) if result and is_violated else None
        )
    if not ((evidence := fault_on(run, fault.patch, target)) and (seen := evidence.fault)):
        return None
    selection = ("-s", seen.case) if evidence.source == "scenario" else ("-p", fault.id)
    return Showing(selection, seen.case, seen.detail, seen.input)


async def _smallest_input(
    pool: Pool, fault: Fault, target: Testable
) -> tuple[str, dict[str, Any], str] | None:
    if fault.patch is None:
        return None
    comparisons = await compare_patches(pool, target, [Wanted(fault.patch, True, "short")])
    differences = [each for comparison in comparisons for each in comparison.differences]
    return next(((d.family, d.input, d.stock) for d in differences if d.kind == "mended"), None)
