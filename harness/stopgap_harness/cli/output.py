"""What a command prints last."""

import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from stopgap_harness.cli.support import invitation
from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.reports import document, markdown, store
from stopgap_harness.reports.outline import Section
from stopgap_harness.system.text import printable


def answer(arguments: Namespace, text: str, *parts: object) -> None:
    """Print the text, or with --json the parts as one document."""
    merged: dict[str, Any] = {"schema": document.SCHEMA}
    for part in parts:
        merged |= msgspec.to_builtins(part)
    sys.stdout.write(document.dump(merged) if arguments.json else text)


def comment(sections: Sequence[Section]) -> str:
    """Markdown, but for a terminal."""
    return (markdown.to_plain_comment if sys.stdout.isatty() else markdown.to_comment)(sections)


def save(
    assessment: Assessment, folder: Path, benchmarks: Mapping[str, bytes] | None = None
) -> Assessment:
    """A report that cannot be written must not cost the answer, so this does not raise."""
    try:
        report = store.save(assessment, folder)
        if benchmarks is not None:
            store.save_benchmarks(benchmarks, report)
    except OSError as error:
        return replace(assessment, unsaved=f"cannot write the report to {folder}: {error.strerror}")
    return replace(assessment, report=report)


def name_report(assessment: Assessment, aside: bool) -> None:
    """With `aside`, on standard error: standard output is then a document."""
    sys.stdout.flush()
    if (saved := assessment.report) is None:
        print(f"stopgap: {printable(str(assessment.unsaved))}", file=sys.stderr)
        return
    stream = sys.stderr if aside else sys.stdout
    print(f"Report: {saved.with_suffix('.html')} (and .md, .json, .xml)", file=stream)
    if assessment.may_be_our_fault:
        print(invitation(saved.with_suffix(".json")), file=stream)
