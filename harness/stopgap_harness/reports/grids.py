"""The tables of a report, as plain cells that every format can draw."""

from collections.abc import Callable
from dataclasses import dataclass

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.catalog import GATED, STOCK, Arm
from stopgap_harness.records.runs import Result, Run
from stopgap_harness.records.targets import Target
from stopgap_harness.reports.sentences import moment
from stopgap_harness.system.text import short

# The scenario whose reasoning tokens head a report.
HEADLINE = "thinking-budget-order"

_SHORT = {"not_applicable": "n/a"}


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]
    ends_in_prose: bool = False  # The page wraps the last column.


def verdicts(assessment: Assessment) -> Grid:
    rows = [
        [
            patch,
            *(_SHORT.get(v.verdict, assessment.reading(v)) + ("*" if v.gate else "") for v in row),
        ]
        for patch, row in assessment.verdicts.items()
    ]
    return Grid(_header(assessment.run, "patch (* gate on)"), rows)


def patched_arms(run: Run, scenario: str) -> list[Arm]:
    """The arms to show beside stock.

    The gated arm has our patches too, so it cannot speak for a project's own.
    """
    covering = [patch for patch in run.patches if scenario in patch.scenarios]
    own = [Arm("forced", patch.id) for patch in covering if patch.is_own]
    return own if own and len(own) == len(covering) else [GATED, *own]


def changes(run: Run, scenario: str, arm: Arm, show: Callable[[Result], str]) -> list[str]:
    """A cell for each target, with `stock → patched` where they differ."""

    def cell(target: Target) -> str:
        stock, patched = (run.results_of(target, each).get(scenario) for each in (STOCK, arm))
        before = show(stock) if stock else ""
        after = show(patched) if patched else before
        return before if before == after else f"{before or '-'} → {after or '-'}"

    return [cell(target) for target in run.targets_by_release()]


def metric(name: str) -> Callable[[Result], str]:
    return lambda result: str(result.metrics.get(name, ""))


def outcomes(run: Run) -> Grid:
    return _stock_and_patched(run, lambda result: _SHORT.get(result.outcome, result.outcome))


def own_tests(run: Run) -> Grid:
    cells = {
        (t.patch, t.test, t.target): f"{t.off.outcome} → {t.on.outcome}".replace("_", " ")
        for t in run.tests
    }
    rows = [
        [
            f"{patch}: {test}",
            *(cells.get((patch, test, t.id), "") for t in run.targets_by_release()),
        ]
        for patch, test in dict.fromkeys(key[:2] for key in cells)
    ]
    return Grid(_header(run, "test"), rows)


def conformance(run: Run) -> Grid:
    """The outcomes on servers at URLs."""

    def cell(result: Result | None) -> str:
        if result is None:
            return ""
        tokens = result.metrics.get("reasoning_tokens")
        outcome = _SHORT.get(result.outcome, result.outcome)
        return outcome if tokens is None else f"{outcome} ({tokens} reasoning tokens)"

    columns = [run.results_of(server, STOCK) for server in run.servers()]
    rows = [[each.id, *(cell(column.get(each.id)) for column in columns)] for each in run.scenarios]
    header = ["scenario", *(server.id for server in run.servers())]
    return Grid(header, [row for row in rows if any(row[1:])])


def measurements(run: Run, name: str) -> Grid:
    return _stock_and_patched(run, metric(name))


def history(assessment: Assessment) -> Grid:
    rows = [
        [moment(each.started), short(", ".join(each.targets)), short("; ".join(each.changes))]
        for each in reversed(assessment.history)
    ]
    return Grid(["run", "targets", "verdicts that changed"], rows)


def versions(run: Run) -> Grid:
    columns = ["id", "mlx_lm", "mlx", "transformers", "python", "device", "device_name", "platform"]
    rows = [
        [getattr(target, column) or "unknown" for column in columns]
        for target in run.targets_by_release()
    ]
    return Grid([column.replace("_", "-") for column in columns], rows)


def _stock_and_patched(run: Run, show: Callable[[Result], str]) -> Grid:
    """A row for each scenario that has something to show."""
    rows = []
    for scenario in run.scenarios:
        for arm in patched_arms(run, scenario.id):
            label = _label(run, scenario.id) + (f", with {arm.patch}" if arm.patch else "")
            rows.append([label, *changes(run, scenario.id, arm, show)])
    return Grid(_header(run, "scenario"), [row for row in rows if any(row[1:])])


def _label(run: Run, scenario: str) -> str:
    """In a run on real weights, mark the scenarios that did not use them."""
    used = {
        result.metrics.get("model") for result in run.all_results if result.scenario == scenario
    }
    return f"{scenario} (scripted)" if run.model and "scripted" in used else scenario


def _header(run: Run, corner: str) -> list[str]:
    return [corner, *(short(target.id) for target in run.targets_by_release())]
