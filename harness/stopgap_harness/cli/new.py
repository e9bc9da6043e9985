"""Write a scenario and a patch to start from."""

import os
from argparse import ArgumentParser, Namespace

from stopgap_harness.cli import options, output
from stopgap_harness.errors import Exit
from stopgap_harness.project.scaffold import scaffold
from stopgap_harness.system.text import printable


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the id of the patch and of its scenario")
    options.add_config(parser)


def main(arguments: Namespace) -> Exit:
    written = [os.path.relpath(file) for file in scaffold(arguments.name, arguments.config)]
    text = f"Wrote {', '.join(written)}.\nNext: stopgap run -p {arguments.name}\n"
    output.answer(arguments, printable(text), {"files": written})
    return Exit.AS_DECLARED
