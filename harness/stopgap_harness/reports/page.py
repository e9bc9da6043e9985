"""Findings as one HTML page that needs no network and runs no script."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stopgap_harness.bench.figures import Bench, Measurement
from stopgap_harness.findings import Findings
from stopgap_harness.notes import is_unproven
from stopgap_harness.reports import grids, sentences, speeds
from stopgap_harness.reports.text import printable, short
from stopgap_harness.results import GATED, STOCK, Arm, PatchInfo, Result, Run, Target
from stopgap_harness.verdicts import Verdict


@dataclass(frozen=True)
class Cell:
    verdict: Verdict
    command: str
    scenarios: list[tuple[str, Result | None, Result | None]]  # On stock, and with the patch.


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str
    is_second: bool = False  # Hatched, so that it differs by more than colour.
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    bars: list[Bar]

    @property
    def scale(self) -> float:
        return max([bar.interval[1] if bar.interval else bar.value for bar in self.bars]) or 1


def to_html(findings: Findings) -> str:
    run = findings.run
    return _TEMPLATES.get_template("page.html").render(
        run=run,
        findings=findings,
        sentences=sentences,
        grids=grids,
        speeds=speeds,
        targets=run.targets_by_release(),
        answers=_answers(findings),
        cells={p.id: [*_cells(findings, p)] for p in run.patches},
        reasoning=[*_reasoning_charts(run)],
        distributions=[*_distribution_charts(run)],
        throughput=[*_throughput_charts(run.bench)] if run.bench else [],
        open_faults=_open_faults(findings),
    )


def _answers(findings: Findings) -> dict[str, list[tuple[str, str]]]:
    """The patches under the heading that answers for each, with a few words on each."""
    answers: dict[str, list[tuple[str, str]]] = {"drop": [], "look": [], "keep": [], "other": []}
    for patch in findings.run.patches:
        row, advice = findings.verdicts[patch.id], sentences.advice(findings, patch.id)
        names = {verdict.verdict for verdict in row}
        advice = advice.removeprefix(f"{patch.id}: ")
        is_troubled = any(v.verdict in ("harmful", "ineffective") and v.gate for v in row)
        if is_troubled or "inconclusive" in names or is_unproven(findings.run, patch.id):
            answers["look"].append((patch.id, advice))
        elif findings.drop_from[patch.id] and "keep it" not in advice:
            answers["drop"].append((patch.id, f"once you require {findings.drop_when(patch.id)}"))
        elif row[-1].verdict == "needed":
            answers["keep"].append((patch.id, f"needed on {short(row[-1].target)}"))
        else:
            answers["other"].append((patch.id, advice))
    return answers


def _cells(findings: Findings, patch: PatchInfo) -> Iterator[Cell]:
    run = findings.run
    for target, verdict in zip(run.targets_by_release(), findings.verdicts[patch.id], strict=True):
        stock, forced = (run.results_of(target, arm) for arm in (STOCK, Arm("forced", patch.id)))
        rows = [(id, stock.get(id), forced.get(id)) for id in patch.scenarios if id in stock]
        yield Cell(verdict, _command(run, target, patch), rows)


def _command(run: Run, target: Target, patch: PatchInfo) -> str:
    name = f"git:{target.id}" if target.kind == "commit" else target.id
    words = ["stopgap", "run", "-t", name, "-p", patch.id, "--device", target.device]
    words += ["--repo", target.repository] if target.repository else []
    words += [word for each in target.extra_requirements for word in ("--with", each)]
    return shlex.join(words + (["--model", run.model] if run.model else []))


def _reasoning_charts(run: Run) -> Iterator[Chart]:
    bars, budget = [], None
    for target in run.targets_by_release():
        for label, arm in (("stock", STOCK), ("patched", GATED)):
            result = run.results_of(target, arm).get(grids.HEADLINE)
            if result and isinstance(tokens := result.metrics.get("reasoning_tokens"), int):
                budget = result.metrics.get("budget")
                bars.append(Bar(f"{short(target.id)} {label}", tokens, str(tokens), arm == GATED))
    if bars:
        yield Chart(f"Under a budget of {budget}, after a plain request", bars)


def _distribution_charts(run: Run) -> Iterator[Chart]:
    """For each scenario and arm that sampled, the worst fit over all targets and positions."""
    worst: dict[tuple[str, str], tuple[Result, str, dict[str, Any]]] = {}
    for result in (each for each in run.all_results if each.arm != "forced"):
        samples = result.metrics.get("distributions")
        for name, sample in samples.items() if isinstance(samples, dict) else ():
            key = result.scenario, result.arm
            if _is_sample(sample) and sample["p_value"] < worst.get(key, _NO_SAMPLE)[2]["p_value"]:
                worst[key] = result, name, sample
    for result, name, sample in (
        worst[key] for key in sorted(worst, key=lambda k: (k[0], k[1] != "stock"))
    ):
        bars = []
        for token, shares in enumerate(zip(sample["observed"], sample["expected"], strict=False)):
            for kind, share in (
                zip(("observed", "expected"), shares, strict=True) if any(shares) else ()
            ):
                bars.append(Bar(f"token {token} {kind}", share, f"{share:.0%}", kind == "expected"))
        arm = "stock" if result.arm == "stock" else "patched"
        where = f"{short(result.target)}, {name}, {sample['draws']} draws"
        yield Chart(f"{result.scenario}, {arm}: {result.outcome} ({where})", bars)


_NO_SAMPLE = None, None, {"p_value": 2}


def _is_sample(sample: object) -> bool:
    """A project's own scenario may record anything under that name."""
    return (
        isinstance(sample, dict) and {"observed", "expected", "draws", "p_value"} <= sample.keys()
    )


def _throughput_charts(bench: Bench) -> Iterator[Chart]:
    cases: dict[str, list[Measurement]] = {}
    for each in bench.measurements:
        if each.metric == "decode_tokens_per_s":
            cases.setdefault(speeds.case_name(each), []).append(each)
    for case, figures in cases.items():
        bars = [
            Bar(
                short(m.side), m.median, speeds.show(m), m.side.endswith("patched"), (m.low, m.high)
            )
            for m in figures
        ]
        yield Chart(f"Decode tokens per second: {case}", bars)


def _open_faults(findings: Findings) -> list[tuple[str, str, str, list[str]]]:
    """Each with its summary, its targets and its links."""
    faults = []
    for scenario in findings.run.scenarios:
        if targets := [
            each.target for each in findings.open_faults if each.scenario == scenario.id
        ]:
            patches = [patch for patch in findings.run.patches if scenario.id in patch.scenarios]
            links = [*scenario.links, *(link for patch in patches for link in patch.upstream_links)]
            faults.append((scenario.id, scenario.summary, short(", ".join(targets)), links))
    return faults


def _visible(value: object) -> object:
    # Markup has __html__, and has been through this already.
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["short"] = short
