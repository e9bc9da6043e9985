"""Findings as one HTML page that needs no network and runs no script."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stopgap_harness.findings import Findings
from stopgap_harness.reports import answers, charts, grids, hunts, releases, sentences, speeds
from stopgap_harness.reports.text import printable, short
from stopgap_harness.results import STOCK, Arm, PatchInfo, Result, Run, Target
from stopgap_harness.verdicts import Verdict


@dataclass(frozen=True)
class Cell:
    verdict: Verdict
    command: str
    scenarios: list[tuple[str, Result | None, Result | None]]  # On stock, and with the patch.


def to_html(findings: Findings) -> str:
    run = findings.run
    return _TEMPLATES.get_template("page.html").render(
        run=run,
        findings=findings,
        sentences=sentences,
        grids=grids,
        hunts=hunts,
        speeds=speeds,
        releases=releases,
        targets=run.targets_by_release(),
        answers=answers.by_heading(findings),
        cells={p.id: [*_cells(findings, p)] for p in run.patches},
        reasoning=[*charts.reasoning(run)],
        distributions=[*charts.distributions(run)],
        throughput=[*charts.throughput(run.bench)] if run.bench else [],
        decoding=[*charts.decoding(run)],
        open_faults=_open_faults(findings),
    )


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
