"""Run the releases that are newer than the pinned ones."""

import asyncio
from argparse import ArgumentParser, Namespace

from packaging.version import Version

from stopgap_harness.cli import options, output, steps
from stopgap_harness.errors import Exit
from stopgap_harness.reports import changes, document, store
from stopgap_harness.system.progress import show_progress
from stopgap_harness.targets import index
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.tracking.watch import News, watch


def add_options(parser: ArgumentParser) -> None:
    options.add_selection(parser)
    options.add_conditions(parser)


def main(arguments: Namespace) -> Exit:
    pinned = max(PINNED, key=Version)
    with show_progress() as progress:
        progress.doing("asking the package index")
        newer = index.releases_after_the_pinned()
    if not newer:
        output.answer(arguments, f"No release is newer than mlx-lm {pinned}.\n", News([]))
        return Exit.AS_DECLARED
    with steps.workers_for(arguments) as pool:
        store.check_writable(arguments.out)
        assessment, news = asyncio.run(watch(pool, [pinned, *newer]))
    assessment = output.save(assessment, arguments.out)
    output.name_report(assessment, aside=True)
    text = output.comment(changes.describe_news(assessment, news))
    output.answer(arguments, text, news, document.content(assessment))
    is_news = news.can_go or news.gate_edits or news.regressed
    return Exit.ACTION_NEEDED if is_news else assessment.exit_status
