"""Show the patches, gates and scenarios."""

from argparse import ArgumentParser, Namespace

from stopgap_harness.cli import options, output
from stopgap_harness.errors import Exit
from stopgap_harness.project.config import load_project
from stopgap_harness.reports import terminal
from stopgap_harness.targets.releases import PINNED


def add_options(parser: ArgumentParser) -> None:
    options.add_config(parser)


def main(arguments: Namespace) -> Exit:
    catalog = load_project(arguments.config).catalog
    if arguments.json:
        output.answer(arguments, "", catalog, {"releases": [*PINNED]})
    else:
        terminal.show_catalog(catalog, list(PINNED))
    return Exit.AS_DECLARED
