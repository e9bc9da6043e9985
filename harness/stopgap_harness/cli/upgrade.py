"""Say which patches to drop, keep and add."""

from argparse import ArgumentParser, Namespace

from stopgap_harness.cli import options, output, steps
from stopgap_harness.errors import Exit, UsageError
from stopgap_harness.records.runs import GATED
from stopgap_harness.reports import changes, document, store
from stopgap_harness.targets.servers import is_url
from stopgap_harness.tracking.upgrade import compare


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="FROM", help=options.TARGET)
    parser.add_argument("new", metavar="TO", help="the same")
    options.add_selection(parser)
    options.add_conditions(parser)


def main(arguments: Namespace) -> Exit:
    if is_url(arguments.old) or is_url(arguments.new):
        raise UsageError("a server at a URL has no patches to compare")
    assessment = steps.assess_targets(arguments, [arguments.old, arguments.new], distinct=True)
    old, new = assessment.run.targets
    change = compare(assessment, old, new)
    output.name_report(assessment, store.save(assessment, arguments.out), aside=True)
    text = changes.describe_upgrade(assessment, change, old, new)
    output.answer(
        arguments, text, {"from": old.id, "to": new.id}, change, document.content(assessment)
    )
    patched = assessment.run.results_of(new, GATED)
    is_unmended = any(patched[id].outcome != "holds" for id in change.broke)
    return Exit.ACTION_NEEDED if is_unmended else assessment.exit_status
