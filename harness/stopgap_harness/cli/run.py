"""Run the scenarios, stock and patched."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace

from stopgap_harness.bench.throughput import with_throughput
from stopgap_harness.cli import options, output, steps, values
from stopgap_harness.errors import Exit
from stopgap_harness.judging.assessment import assess
from stopgap_harness.reports import document, store, terminal
from stopgap_harness.running.matrix import run_matrix
from stopgap_harness.targets.releases import PINNED


def add_options(parser: ArgumentParser) -> None:
    text = f"{options.TARGET}, or a server's URL (default: every pinned release)"
    options.add_list(parser, ["-t", "--target"], "targets", "TARGET", text)
    options.add_selection(parser)
    options.add_conditions(parser)
    add = parser.add_argument
    add(
        "--served-model",
        metavar="NAME",
        type=values.text,
        help="the scripted model's name at a URL",
    )
    add("--may-crash", action="store_true", help="against a URL, run what may end the server too")
    add("--quiet", action="store_true", help="show progress only; the report is still written")


def main(arguments: Namespace) -> Exit:
    with steps.workers_for(arguments) as pool:
        targets = pool.plan.targets(arguments.targets or pool.plan.project.targets or PINNED)
        store.check_writable(arguments.out)
        run = asyncio.run(run_matrix(pool, targets, pool.prepare(targets)))
        if not (arguments.scenarios or arguments.patches):
            run = asyncio.run(with_throughput(pool, targets, run))
    assessment = assess(run)
    saved = store.save(assessment, arguments.out)
    if arguments.json:
        sys.stdout.write(document.to_json(assessment))
    elif not arguments.quiet:
        terminal.show_assessment(assessment, on_one_screen=True)
    if not arguments.quiet or assessment.may_be_our_fault:
        output.name_report(assessment, saved, aside=arguments.json or arguments.quiet)
    return assessment.exit_status
