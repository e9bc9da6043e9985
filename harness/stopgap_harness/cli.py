"""The `stopgap` command line, and its one error boundary."""

import argparse
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from stopgap_harness import commands
from stopgap_harness.errors import Exit, StopgapError
from stopgap_harness.reports import document, store
from stopgap_harness.reports.text import printable
from stopgap_harness.weights import DEFAULT_BUDGET

_STATUSES = (
    "Exit status: 0, everything is as declared; 1, something needs action; 2, wrong call; "
    "3, no answer."
)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A closed pipe must not read as status 1.
    for request_to_end in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(request_to_end) != signal.SIG_IGN:  # As under nohup.
            signal.signal(request_to_end, signal.default_int_handler)
    try:
        return int(arguments.command(arguments))
    except KeyboardInterrupt:
        return _fail("interrupted", Exit.INTERRUPTED, arguments.json)
    except StopgapError as error:
        return _fail(str(error), error.exit_status, arguments.json)
    except OSError as error:
        return _fail(str(error), Exit.NO_ANSWER, arguments.json)
    except Exception as error:
        # Python's own status for this is 1, which here means that there is an answer.
        traceback.print_exc()
        return _fail(f"internal error: {error!r}", Exit.NO_ANSWER, arguments.json)


def _fail(message: str, status: Exit, as_json: bool) -> int:
    print(f"stopgap: {printable(message)}", file=sys.stderr)
    if as_json:
        failure = {"schema": document.SCHEMA, "error": message, "exit_status": int(status)}
        sys.stdout.write(document.dump(failure))
    return int(status)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="stopgap", description="Which patches does mlx-lm still need?", epilog=_STATUSES
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command, summary, add_options in (
        ("run", commands.run, "run the scenarios, stock and patched", _add_run_options),
        ("list", commands.list_catalog, "show the patches, gates and scenarios", None),
        ("report", commands.report, "merge stored runs and show them again", _add_report_options),
        ("model", commands.model, "write the scripted model for a server", _add_model_options),
    ):
        # No abbreviations: a later option could make one ambiguous.
        subparser = subparsers.add_parser(
            name, help=summary, description=summary, epilog=_STATUSES, allow_abbrev=False
        )
        subparser.set_defaults(command=command)
        if add_options:
            add_options(subparser)
        subparser.add_argument("--json", action="store_true", help="print one JSON document")
    return parser


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    for flags, dest, metavar, text in (
        (
            ("-t", "--target"),
            "targets",
            "TARGET",
            "an mlx-lm release or a server's URL (default: every pinned release)",
        ),
        (("-s", "--scenario"), "scenarios", "SCENARIO", "a scenario's id, or a glob"),
        (("-p", "--patch"), "patches", "PATCH", "a patch, with the scenarios that it covers"),
    ):
        add(*flags, dest=dest, metavar=metavar, action="append", default=[], help=text)
    add(
        "--with",
        dest="requirements",
        metavar="REQUIREMENT",
        type=_requirement,
        action="append",
        default=[],
        help="add or change a package in each target, as in mlx==0.32.5",
    )
    add("--device", choices=["auto", "metal", "cpu"], default="auto", help="default: auto")
    add("--model", metavar="ID_OR_DIR", type=_text, help="real weights: Hugging Face id or folder")
    add("--budget", type=_positive, help=f"thinking budget on --model (default: {DEFAULT_BUDGET})")
    add("--think-start", metavar="TEXT", type=_text, help="the marker that opens reasoning")
    add("--think-end", metavar="TEXT", type=_text, help="the marker that closes it")
    add("--served-model", metavar="NAME", type=_text, help="the scripted model's name at a URL")
    add("--may-crash", action="store_true", help="against a URL, run what may end the server too")
    add(
        "--timeout",
        metavar="SECONDS",
        type=_positive,
        help=f"per scenario (default: {commands.TIMEOUT}; "
        f"{commands.TIMEOUT_WITH_WEIGHTS} with --model)",
    )
    add("--jobs", metavar="N", type=_positive, help="arms to run at once")
    add(
        "--out",
        metavar="DIR",
        type=Path,
        default=store.DEFAULT_FOLDER,
        help=f"where the report goes (default: {store.DEFAULT_FOLDER})",
    )
    add("--quiet", action="store_true", help="show progress only; the report is still written")


def _add_report_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "places",
        metavar="DIR",
        nargs="*",
        type=Path,
        help=f"a folder of reports, or a JSON file (default: the newest in {store.DEFAULT_FOLDER})",
    )
    parser.add_argument("--out", metavar="DIR", type=Path, help="also write the merged report")


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")


def _positive(value: str) -> int:
    if not value.isdecimal() or int(value) < 1:
        raise argparse.ArgumentTypeError(f"{value!r} is not a whole number of at least 1")
    return int(value)


def _text(value: str) -> str:
    if not value:
        raise argparse.ArgumentTypeError("must not be empty")
    return value


def _requirement(value: str) -> str:
    try:
        requirement = Requirement(value)
    except InvalidRequirement:
        raise argparse.ArgumentTypeError(f"{value!r} is not like mlx==0.32.5") from None
    if requirement.url:
        raise argparse.ArgumentTypeError("give a package and a version, not a URL")
    if canonicalize_name(requirement.name) == "mlx-lm":
        raise argparse.ArgumentTypeError("choose mlx-lm with -t")
    return str(requirement)
