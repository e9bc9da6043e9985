"""What a command prints last."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import msgspec

from stopgap_harness.cli.support import invitation
from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.reports import document


def answer(arguments: Namespace, text: str, *parts: object) -> None:
    """Print the text, or with --json the parts as one document."""
    merged: dict[str, Any] = {"schema": document.SCHEMA}
    for part in parts:
        merged |= msgspec.to_builtins(part)
    sys.stdout.write(document.dump(merged) if arguments.json else text)


def name_report(assessment: Assessment, saved: Path, aside: bool) -> None:
    """With `aside`, on standard error: standard output is then a document."""
    stream = sys.stderr if aside else sys.stdout
    print(f"Report: {saved.with_suffix('.html')} (and .md, .json, .xml)", file=stream)
    if assessment.may_be_our_fault:
        print(invitation(saved.with_suffix(".json")), file=stream)
