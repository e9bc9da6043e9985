"""The options that several commands take."""

from argparse import ArgumentParser, Namespace

from stopgap_harness.cli import values
from stopgap_harness.errors import UsageError
from stopgap_harness.files import typed_path
from stopgap_harness.reports import store
from stopgap_harness.running.plan import TIMEOUT, TIMEOUT_WITH_WEIGHTS
from stopgap_harness.running.searches import EXAMPLES
from stopgap_harness.targets.servers import is_url
from stopgap_harness.wire.devices import DEVICES
from stopgap_harness.wire.settings import DEFAULT_BUDGET

TARGET = "a release, latest, git:REF, pr:N, git+URL@REF, a source folder or an interpreter"


def add_config(parser: ArgumentParser) -> None:
    text = "a TOML file with [tool.stopgap] (default: the nearest pyproject.toml)"
    parser.add_argument("--config", metavar="FILE", type=typed_path, help=text)


def add_selection(parser: ArgumentParser) -> None:
    add_list(parser, ["-s", "--scenario"], "scenarios", "SCENARIO", "a scenario's id, or a glob")
    add_list(parser, ["-p", "--patch"], "patches", "PATCH", "a patch, with its scenarios")
    text = "compare on every single step from the named inputs, on each target (slow)"
    parser.add_argument("--compare", action="store_true", help=text)
    text = "draw other inputs for comparing stock and patched (default: 0)"
    parser.add_argument("--seed", type=values.within(0, 2**32), metavar="N", help=text)
    text = f"how many random ones for each patch (default: {EXAMPLES})"
    parser.add_argument("--examples", type=values.within(1, 100_000), metavar="N", help=text)
    add_out(parser)


def add_out(parser: ArgumentParser) -> None:
    text = "where the report goes (default: %(default)s)"
    parser.add_argument(
        "--out", metavar="DIR", type=typed_path, default=store.DEFAULT_FOLDER, help=text
    )


def add_target_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--with",
        dest="requirements",
        metavar="REQUIREMENT",
        type=values.requirement,
        action="append",
        default=[],
        help="add or change a package in each target, as in mlx==0.32.5",
    )
    add_repo(parser)
    add_config(parser)
    add("--device", choices=["auto", *DEVICES], default="auto", help="default: auto")


def add_conditions(parser: ArgumentParser, runs_scenarios: bool = True) -> None:
    add_target_options(parser)
    add = parser.add_argument
    add(
        "--model",
        metavar="ID_OR_DIR",
        type=values.text,
        help="real weights: Hugging Face id or folder",
    )
    add("--trust-remote-code", action="store_true", help="let --model run its own Python files")
    add(
        "--budget",
        type=values.positive,
        help=f"thinking budget on --model (default: {DEFAULT_BUDGET})",
    )
    add("--think-start", metavar="TEXT", type=values.text, help="the marker that opens reasoning")
    add("--think-end", metavar="TEXT", type=values.text, help="the marker that closes it")
    text = f"per scenario (default: {TIMEOUT}; {TIMEOUT_WITH_WEIGHTS} with --model)"
    add("--timeout", metavar="SECONDS", type=values.positive, help=text)
    if runs_scenarios:
        add("--jobs", metavar="N", type=values.positive, help="arms to run at once")
        add("--fresh", action="store_true", help="reuse no result of an earlier run")
        add("--resume", action="store_true", help="keep what an interrupted run had finished")
        add(
            "--isolate",
            action="store_true",
            help="a new interpreter for each scenario and arm (slow)",
        )


def add_prompts(parser: ArgumentParser) -> None:
    text = "what to ask real weights, one prompt a line (default: three built-in ones)"
    parser.add_argument("--prompts", metavar="FILE", type=typed_path, help=text)


def add_no_speed(parser: ArgumentParser) -> None:
    parser.add_argument("--no-speed", action="store_true", help="do not time the models")


def add_repo(parser: ArgumentParser) -> None:
    text = "a fork or a clone, in upstream's place"
    parser.add_argument("--repo", metavar="URL_OR_DIR", type=values.text, help=text)


def add_list(parser: ArgumentParser, flags: list[str], dest: str, metavar: str, text: str) -> None:
    parser.add_argument(
        *flags,
        dest=dest,
        metavar=metavar,
        type=values.names,
        action="extend",
        default=[],
        help=text,
    )


def add_ends(parser: ArgumentParser) -> None:
    text = f"{TARGET} (default: what the project has)"
    parser.add_argument("old", metavar="FROM", nargs="?", help=text)
    text = "the same (default: the newest release). One target alone is TO"
    parser.add_argument("new", metavar="TO", nargs="?", help=text)


def ends_in(arguments: Namespace) -> tuple[str | None, str]:
    """As `Names.ends` takes them."""
    given = [each for each in (arguments.old, arguments.new) if each is not None]
    if any(map(is_url, given)):
        raise UsageError("a server at a URL cannot be compared: its code and model are unknown")
    return (given[0] if len(given) == 2 else None), (given[-1] if given else "latest")
