"""The `stopgap` command line, and its one error boundary."""

import argparse
import errno
import importlib
import io
import re
import signal
import sys
import textwrap
import traceback
from collections.abc import Sequence
from typing import NoReturn

from stopgap_harness.cli import interrupts, streams, support
from stopgap_harness.errors import Exit, OutsideTrouble, StopgapError, UsageError
from stopgap_harness.reports import document
from stopgap_harness.system.credentials import without_credentials
from stopgap_harness.system.text import printable
from stopgap_harness.wire.shortages import shortage_behind

# Each is a module here, with `add_options` and `main`. Its docstring is its help.
_COMMANDS = {
    "If you patch mlx-lm": ["init", "run", "list", "show", "new"],
    "If you upgrade it": ["upgrade", "compare", "audit", "bench"],
    "If you follow or mend upstream": ["track", "watch", "bisect", "hunt"],
    "Housekeeping": ["report", "model", "cache"],
}
_STATUSES = (
    "Exit status: 0, everything is as declared; 1, something needs action; 2, wrong call; "
    "3, no answer."
)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A locale may lack a user's letters.
    with streams.inert_output():
        return _run(_parse(argv))


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser(*(sys.argv[1:] if argv is None else argv)[:1])
    arguments, rest = parser.parse_known_args(argv)
    # argparse ends a list of words at the first option, but more may follow that.
    if "words" in arguments and not any(word.startswith("-") for word in rest):
        arguments.words += rest
        return arguments
    return parser.parse_args(argv) if rest else arguments


def _run(arguments: argparse.Namespace) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A closed pipe must not read as status 1.
    interrupts.end_on_request()
    try:
        return int(arguments.command(arguments))
    except KeyboardInterrupt:
        interrupts.ignore_more()
        return _fail("interrupted", Exit.INTERRUPTED, arguments.json)
    except (OutsideTrouble, UsageError) as error:
        return _fail(str(error), error.exit_status, arguments.json, output=error.output)
    except Exception as error:
        if cause := _of_the_machine(error):
            return _fail(cause, Exit.NO_ANSWER, arguments.json)
        if isinstance(error, StopgapError | OSError):
            return _fail(str(error), Exit.NO_ANSWER, arguments.json, _ask_to_send(error))
        # Python's own status for this is 1, which here means that there is an answer.
        traceback.print_exc()
        message = f"internal error: {error!r}"
        return _fail(message, Exit.NO_ANSWER, arguments.json, _ask_to_send(error))


def _of_the_machine(error: Exception) -> str | None:
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return f"{error.filename or 'the system refuses'}: {error.strerror}"
    return shortage_behind(error)


def _ask_to_send(error: Exception) -> str:
    try:
        return support.invitation(support.record_failure(error))
    except OSError:
        return ""  # The error itself may be a full disk.


def _fail(message: str, status: Exit, as_json: bool, advice: str = "", output: str = "") -> int:
    if not as_json:
        print(printable(output), end="", flush=True)
    message = without_credentials(message)
    line = f"{message.rstrip('.')}. {advice}" if advice else message
    print(f"stopgap: {printable(line)}", file=sys.stderr)
    if as_json:
        failure = {"schema": document.SCHEMA, "error": message, "exit_status": int(status)}
        sys.stdout.write(document.dump(failure | ({"output": output} if output else {})))
    return int(status)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if re.match(r"argument --(batch|oracle|variant|with): [^']*'[^']*,", message):
            message += ". To give several, repeat the option"
        super().error(without_credentials(message))


def _parser(chosen: str = "") -> argparse.ArgumentParser:
    """For the `chosen` command alone, if it is one. To import all takes longer than some run."""
    groups = {"": [chosen]} if any(chosen in each for each in _COMMANDS.values()) else _COMMANDS
    names = [name for group in groups.values() for name in group]
    commands = {name: importlib.import_module(f"{__name__}.{name}") for name in names}
    lines = ["Which patches does mlx-lm still need?"]
    for heading, group in groups.items():
        lines += ["", f"{heading}:", *(f"  {name:9}{commands[name].__doc__}" for name in group)]
    parser = _Parser(
        prog="stopgap",
        description="\n".join(lines),
        epilog=textwrap.fill(_STATUSES, 80),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", help="one of the above")
    for name, command in commands.items():
        # No abbreviations: a later option could make one ambiguous.
        subparser = subparsers.add_parser(
            name, description=command.__doc__, epilog=_STATUSES, allow_abbrev=False
        )
        subparser.set_defaults(command=command.main)
        command.add_options(subparser)
        subparser.add_argument("--json", action="store_true", help="print one JSON document")
    return parser
