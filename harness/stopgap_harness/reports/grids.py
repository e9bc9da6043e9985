"""The tables of a report, as plain cells that the terminal and Markdown both draw."""

from collections.abc import Callable
from dataclasses import dataclass

from stopgap_harness.findings import Findings
from stopgap_harness.reports.sentences import moment
from stopgap_harness.reports.text import short
from stopgap_harness.results import GATED, STOCK, Arm, Result, Run, Target

# The terminal shows the measurements of this one scenario.
HEADLINE = "thinking-budget-order"

_SHORT = {"not_applicable": "n/a"}


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]


def verdicts(findings: Findings) -> Grid:
    rows = [
        [patch, *(_SHORT.get(v.verdict, v.verdict) + "*" * v.gate for v in row)]
        for patch, row in findings.verdicts.items()
    ]
    return Grid(_header(findings.run, "patch (* gate on)"), rows)


def headline(run: Run) -> Grid:
    budgets = [r.metrics.get("budget") for r in run.all_results if r.scenario == HEADLINE]
    budget = next(filter(None, budgets), None)
    metrics = {"reasoning tokens": "reasoning_tokens", "decode tokens/s": "decode_tokens_per_s"}
    rows = [
        [f"{title}, {label}", *_cells(run, arm, HEADLINE, _metric(metric))]
        for title, metric in metrics.items()
        for label, arm in (("stock", STOCK), ("patched", GATED))
    ]
    return Grid(_header(run, f"thinking budget {budget}"), rows if budget else [])


def outcomes(run: Run) -> Grid:
    return _stock_and_gated(run, lambda result: _SHORT.get(result.outcome, result.outcome))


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


def measurements(run: Run, metric: str) -> Grid:
    return _stock_and_gated(run, _metric(metric))


def history(findings: Findings) -> Grid:
    rows = [
        [moment(each.started), short(", ".join(each.targets)), short("; ".join(each.changes))]
        for each in reversed(findings.history)
    ]
    return Grid(["run", "targets", "verdicts that changed"], rows)


def versions(run: Run) -> Grid:
    columns = ["id", "mlx_lm", "mlx", "transformers", "python", "device", "device_name", "platform"]
    rows = [
        [getattr(target, column) or "unknown" for column in columns]
        for target in run.targets_by_release()
    ]
    return Grid([column.replace("_", "-") for column in columns], rows)


def _stock_and_gated(run: Run, show: Callable[[Result], str]) -> Grid:
    """A row per scenario that has something to show, with `stock → gated` where they differ."""
    rows = []
    for scenario in run.scenarios:
        stock, gated = (_cells(run, arm, scenario.id, show) for arm in (STOCK, GATED))
        if any(stock + gated):
            pairs = zip(stock, gated, strict=True)
            cells = [a if a == b else f"{a or '-'} → {b or '-'}" for a, b in pairs]
            rows.append([_label(run, scenario.id), *cells])
    return Grid(_header(run, "scenario"), rows)


def _label(run: Run, scenario: str) -> str:
    """In a run on real weights, mark the scenarios that did not use them."""
    used = {
        result.metrics.get("model") for result in run.all_results if result.scenario == scenario
    }
    return f"{scenario} (scripted)" if run.model and "scripted" in used else scenario


def _cells(run: Run, arm: Arm, scenario: str, show: Callable[[Result], str]) -> list[str]:
    def cell(target: Target) -> str:
        result = run.results_of(target, arm).get(scenario)
        return show(result) if result else ""

    return [cell(target) for target in run.targets_by_release()]


def _metric(name: str) -> Callable[[Result], str]:
    def show(result: Result) -> str:
        value = result.metrics.get(name, "")
        return f"{value:.0f}" if isinstance(value, float) and value >= 100 else str(value)

    return show


def _header(run: Run, corner: str) -> list[str]:
    return [corner, *(short(target.id) for target in run.targets_by_release())]
