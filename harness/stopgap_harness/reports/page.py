"""Assessment as one HTML page that needs no network and runs no script."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.judging.verdicts import Verdict
from stopgap_harness.records.catalog import Arm, PatchInfo
from stopgap_harness.records.runs import Result
from stopgap_harness.reports import answers, lead, sentences
from stopgap_harness.reports.sections import sections_of
from stopgap_harness.system.text import printable, short


@dataclass(frozen=True)
class Cell:
    verdict: Verdict
    command: str
    scenarios: list[tuple[str, Result | None, Result | None]]  # On stock, and with the patch.


def to_html(assessment: Assessment) -> str:
    run = assessment.run
    return _TEMPLATES.get_template("page.html").render(
        run=run,
        assessment=assessment,
        sentences=sentences,
        sections=sections_of(assessment),
        lead=lead.sections(assessment),
        targets=run.targets_by_release(),
        answers=answers.by_heading(assessment),
        kept=answers.keep(assessment),
        cells={p.id: [*_cells(assessment, p)] for p in run.patches},
    )


def _cells(assessment: Assessment, patch: PatchInfo) -> Iterator[Cell]:
    run = assessment.run
    for target, verdict in zip(
        run.targets_by_release(), assessment.verdicts[patch.id], strict=True
    ):
        stock, forced = (
            run.results_of(target, arm) for arm in (patch.baseline, Arm("forced", patch.id))
        )
        rows = [(id, stock.get(id), forced.get(id)) for id in patch.scenarios if id in stock]
        yield Cell(verdict, sentences.command(run, target, "-p", patch.id, *patch.options), rows)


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
