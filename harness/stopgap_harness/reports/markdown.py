"""Findings as a Markdown page."""

import re
from collections.abc import Iterator, Sequence

from stopgap_harness.bench.figures import Bench
from stopgap_harness.findings import Findings
from stopgap_harness.hunt.results import Hunt
from stopgap_harness.reports import grids, hunts, releases, sentences, speeds
from stopgap_harness.reports.grids import Grid
from stopgap_harness.reports.text import printable
from stopgap_harness.results import Arm, Run

_MEASUREMENTS = {
    "Reasoning tokens": "reasoning_tokens",
    "Largest distance of a sampled distribution from the expected one": "largest_distance",
}


def to_markdown(findings: Findings) -> str:
    run = findings.run
    blocks = [
        "# Which patches does mlx-lm still need?",
        escape(f"{sentences.setting(run)} Started {sentences.moment(run.started)}."),
        _table(grids.verdicts(findings)),
        _bullets([sentences.advice(findings, patch) for patch in findings.verdicts]),
        _table(releases.table(run)),
        escape(" ".join(releases.legend(run))),
        _section("Conformance", _table(grids.conformance(run))),
        _section("Not applicable", _bullets(sentences.left_out(run))),
        _section("Needs action", _bullets(sentences.actions(findings))),
        _section("What your patches changed", _bullets(sentences.changes(run))),
        _section("Notes", _bullets(sentences.notes(run))),
        _section("Open faults that no patch covers", _bullets(sentences.open_faults(findings))),
        _section("Errors", _bullets(sentences.errors(run))),
        _section("Throughput", "\n\n".join(_throughput(run.bench)) if run.bench else ""),
        *(block for hunt in run.hunts for block in _hunt(hunt)),
        *(_details(run) if run.targets_by_release() and run.results else ()),
        _section("History", _table(grids.history(findings))),
        _section("Logs", "\n\n".join(_logs(run))),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _throughput(bench: Bench) -> list[str]:
    tables = [*speeds.ratios(bench), *speeds.figures(bench)]
    return [*map(escape, speeds.remarks(bench)), *map(_table, tables)]


def _hunt(hunt: Hunt) -> list[str]:
    sections = hunts.sections(hunt) | {"Checked": [", ".join(hunt.checked)] * bool(hunt.checked)}
    return [
        _section(escape(hunts.title(hunt)), escape(" ".join(hunts.summary(hunt)))),
        _table(hunts.new_findings(hunt)),
        *(f"### {title}\n\n{_bullets(lines)}" for title, lines in sections.items() if lines),
    ]


def _details(run: Run) -> list[str]:
    return [
        "## Outcomes",
        "In this table and the ones below, an arrow leads from stock to patched: by `apply()`, "
        "or by the one patch that a row names.",
        _table(grids.outcomes(run)),
        _section("What was violated", _bullets(sentences.violations(run))),
        *(
            _section(title, _table(grids.measurements(run, metric)))
            for title, metric in _MEASUREMENTS.items()
        ),
        _section("Versions", _table(grids.versions(run))),
    ]


def _logs(run: Run) -> Iterator[str]:
    shown = set()
    for result in run.all_results:
        if result.log.strip() and result.log not in shown:
            shown.add(result.log)
            title = f"{result.target} {Arm(result.arm, result.patch)}, {result.scenario}"
            # An indented block has no closing fence that the log could contain.
            lines = printable(result.log.strip("\n")).splitlines()
            yield f"### {escape(title)}\n\n" + "\n".join(f"    {line}" for line in lines)


def _section(title: str, body: str) -> str:
    return f"## {title}\n\n{body}" if body else ""


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def _table(grid: Grid) -> str:
    if not grid.rows:
        return ""
    rows = [grid.header, ["---"] * len(grid.header), *grid.rows]
    return "\n".join(f"| {' | '.join(map(escape, row))} |" for row in rows)


def escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", printable(" ".join(text.split())))
