"""List or prune what is cached."""

from argparse import ArgumentParser, Namespace

from stopgap_harness.cli import output
from stopgap_harness.errors import Exit, UsageError
from stopgap_harness.reports import terminal
from stopgap_harness.running import cache


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["list", "prune"], default="list")
    parser.add_argument("--all", action="store_true", help="prune what the default run uses too")


def main(arguments: Namespace) -> Exit:
    is_pruning = arguments.action == "prune"
    if arguments.all and not is_pruning:
        raise UsageError("--all goes with prune")
    entries = cache.prune(arguments.all) if is_pruning else cache.entries()
    if arguments.json:
        output.answer(arguments, "", {"removed" if is_pruning else "entries": entries})
    else:
        terminal.show_cache(entries, is_pruning)
    return Exit.AS_DECLARED
