"""Merge stored runs and show them again."""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace

from stopgap_harness.cli import output
from stopgap_harness.errors import Exit, worst
from stopgap_harness.files import typed_path
from stopgap_harness.judging.assessment import assess
from stopgap_harness.judging.history import history_of
from stopgap_harness.reports import document, merging, store, terminal
from stopgap_harness.reports.markdown import to_markdown
from stopgap_harness.system.text import printable


def add_options(parser: ArgumentParser) -> None:
    text = f"a folder of reports, or a JSON file (default: the newest in {store.DEFAULT_FOLDER})"
    parser.add_argument("places", metavar="DIR", nargs="*", type=typed_path, help=text)
    parser.add_argument(
        "--out", metavar="DIR", type=typed_path, help="also write the merged report"
    )
    parser.add_argument("--markdown", action="store_true", help="print the report as Markdown")


def main(arguments: Namespace) -> Exit:
    skipped: list[str] = []

    def skip(why: str) -> None:
        skipped.append(why)
        print(f"stopgap: skipped: {printable(why)}", file=sys.stderr)

    runs = store.load(arguments.places, skip) if arguments.places else [store.load_newest(skip)]
    groups = [
        replace(
            assess(merging.merge(alike, skip)),
            history=history_of(alike),
        )
        for alike in merging.by_conditions(runs)
    ]
    if arguments.out:
        store.check_writable(arguments.out)
        groups = [output.save(each, arguments.out) for each in groups]
    if arguments.json:
        sys.stdout.write(document.groups_to_json(groups, skipped))
    elif arguments.markdown:
        sys.stdout.write("\n".join(map(to_markdown, groups)))
    for assessment in groups:
        if not (arguments.json or arguments.markdown):
            terminal.show_assessment(assessment)
        if arguments.out:
            output.name_report(assessment, aside=arguments.json or arguments.markdown)
    return worst(assessment.exit_status for assessment in groups)
