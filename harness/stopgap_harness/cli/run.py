"""Say which patches are still needed: yours if you have any, and otherwise ours."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from functools import partial

from stopgap_harness.bench.throughput import with_throughput
from stopgap_harness.cli import options, output, steps, values
from stopgap_harness.errors import Exit
from stopgap_harness.judging.assessment import assess
from stopgap_harness.judging.verdicts import verdict_on
from stopgap_harness.project.config import load_project
from stopgap_harness.records.runs import Run
from stopgap_harness.reports import document, store, terminal
from stopgap_harness.running.matrix import needed_at_the_start, run_matrix
from stopgap_harness.system.progress import Progress
from stopgap_harness.targets.servers import is_url


def add_options(parser: ArgumentParser) -> None:
    text = f"{options.TARGET}, or a server's URL (default: the project's own and the newest, "
    text += "or else every pinned release)"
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
    add("--all", action="store_true", help="our patches and the throughput too, beside yours")
    add("--may-crash", action="store_true", help="against a URL, run what may end the server too")
    add("--quiet", action="store_true", help="show progress only; the report is still written")


def main(arguments: Namespace) -> Exit:
    project = load_project(arguments.config)
    names = arguments.targets or project.targets
    is_selected = bool(arguments.scenarios or arguments.patches)
    is_plain = not (is_selected or arguments.all or any(map(is_url, names)))
    only_own = is_plain and bool(project.catalog.own().patches)
    with steps.workers_for(arguments, project, only_own=only_own) as pool:
        targets = pool.plan.targets(names)
        if only_own:
            pool.progress.note("Judging your patches. For ours and the throughput too, add --all.")
        store.check_writable(arguments.out)
        unbuilt = pool.prepare(needed_at_the_start(targets))
        run = asyncio.run(run_matrix(pool, targets, unbuilt, partial(_say_early, pool.progress)))
        if not (is_selected or only_own):
            run = asyncio.run(with_throughput(pool, targets, run))
    assessment = output.save(assess(run), arguments.out)
    is_quiet = arguments.quiet and not (assessment.unsaved or run.outside_troubles)
    if arguments.json:
        sys.stdout.write(document.to_json(assessment))
    elif not is_quiet:
        terminal.show_assessment(assessment, on_one_screen=True)
    if not is_quiet or assessment.may_be_our_fault:
        output.name_report(assessment, aside=arguments.json or arguments.quiet)
    return assessment.exit_status


def _say_early(progress: Progress, run: Run) -> None:
    """Only what is needed: whether a patch can go depends on the other targets too."""
    (target,) = run.targets
    verdicts = Counter(verdict_on(run, patch, target).verdict for patch in run.patches)
    if verdicts:
        unsure = verdicts["inconclusive"]
        progress.note(
            f"{target.id} needs {verdicts['needed']} of {len(run.patches)} patches"
            + (f", with no answer on {unsure}." if unsure else ".")
        )
