"""The options of each subcommand."""

import argparse
import re
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from stopgap_harness.bench.ratios import FEWEST_ROUNDS
from stopgap_harness.bench.settings import BenchSettings
from stopgap_harness.devices import DEVICES
from stopgap_harness.hunt.results import Oracle
from stopgap_harness.planning import TIMEOUT, TIMEOUT_WITH_WEIGHTS
from stopgap_harness.reports import store
from stopgap_harness.weights import DEFAULT_BUDGET

_TARGET = "a release, latest, git:REF, pr:N, git+URL@REF, a source folder or an interpreter"


def run(parser: ArgumentParser) -> None:
    text = f"{_TARGET}, or a server's URL (default: every pinned release)"
    _add_list(parser, ["-t", "--target"], "targets", "TARGET", text)
    _add_selection(parser)
    _add_conditions(parser)
    add = parser.add_argument
    add("--served-model", metavar="NAME", type=_text, help="the scripted model's name at a URL")
    add("--may-crash", action="store_true", help="against a URL, run what may end the server too")
    add("--quiet", action="store_true", help="show progress only; the report is still written")


def upgrade(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="FROM", help=_TARGET)
    parser.add_argument("new", metavar="TO", help="the same")
    watch(parser)


def watch(parser: ArgumentParser) -> None:
    _add_selection(parser)
    _add_conditions(parser)


def bisect(parser: ArgumentParser) -> None:
    parser.add_argument("scenario", metavar="SCENARIO")
    parser.add_argument("old", metavar="OLD", help="a release, a git ref or pr:N")
    parser.add_argument("new", metavar="NEW", help="a later one")
    _add_conditions(parser)
    parser.set_defaults(patches=[])


def bench(parser: ArgumentParser) -> None:
    text = f"{_TARGET} (default: the two newest pinned releases)"
    _add_list(parser, ["-t", "--target"], "targets", "TARGET", text)
    add, usual = parser.add_argument, BenchSettings()
    add("--variant", dest="variants", choices=usual.variants, action="append", help="default: all")
    text = f"requests at once (default: {', '.join(map(str, usual.batches))})"
    add("--batch", dest="batches", metavar="N", type=_within(1, 32), action="append", help=text)
    for flag, limits, default, text in (
        ("--rounds", (FEWEST_ROUNDS, 1000), usual.rounds, "rounds of each case"),
        ("--prompt-tokens", (2, 100_000), usual.prompt_tokens, "in each prompt"),
        ("--tokens", (1, 512), usual.tokens, "decode steps in each round"),
    ):
        add(flag, metavar="N", type=_within(*limits), default=default, help=f"{text} ({default})")
    text = f"the difference that counts as none ({usual.margin * 100:g})"
    add("--margin", metavar="PERCENT", type=_percent, default=usual.margin * 100, help=text)
    text = "exit with 1 if anything is surely slower, and by more than this"
    add("--fail-if-slower", metavar="PERCENT", type=_percent, help=text)
    _add_out(parser)
    _add_conditions(parser, runs_scenarios=False)
    parser.set_defaults(scenarios=[], patches=[], jobs=1, resume=False, isolate=False)


def hunt(parser: ArgumentParser) -> None:
    add, many = parser.add_argument, partial(parser.add_argument, action="append", default=[])
    many("-t", "--target", dest="targets", metavar="TARGET", required=True, help=_TARGET)
    many("--arch", dest="archs", metavar="MODEL_TYPE", help="default: all that the target has")
    text = "shrink this model's configuration: a config.json, a folder or a Hugging Face id"
    add("--model", dest="real_model", metavar="CONFIG_ID_OR_DIR", type=_text, help=text)
    many("--oracle", dest="oracles", choices=get_args(Oracle), help="default: all")
    for flag, name, limits, default, text in (
        ("--seed", "N", (0, 2**64), 0, "the same seed repeats a hunt"),
        ("--examples", "N", (1, 10_000), 16, "cases for each trial, before shrinking"),
        ("--time-budget", "SECONDS", (1, 10**6), 840, "what is left then counts as not checked"),
        ("--timeout", "SECONDS", (1, 10**6), 60, "a case that takes longer counts as a hang"),
    ):
        add(flag, metavar=name, type=_within(*limits), default=default, help=f"{text} ({default})")
    add("--patched", action="store_true", help="hunt after apply(), for what the patches leave")
    add("--jobs", metavar="N", type=_positive, help="architectures to check at once")
    _add_out(parser)
    _add_target_options(parser)
    parser.set_defaults(scenarios=[], patches=[], resume=False, isolate=False, model=None)
    parser.set_defaults(budget=None, think_start=None, think_end=None)


def audit(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", type=Path, help="a project's folder, or one file")
    parser.add_argument("old", metavar="FROM", help=_TARGET)
    parser.add_argument("new", metavar="TO", help="the same")
    parser.add_argument("--diff", action="store_true", help="show upstream's diff of each symbol")
    _add_repo(parser)


def new(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the id of the patch and of its scenario")
    config(parser)


def config(parser: ArgumentParser) -> None:
    text = "a TOML file with [tool.stopgap] (default: the nearest pyproject.toml)"
    parser.add_argument("--config", metavar="FILE", type=Path, help=text)


def report(parser: ArgumentParser) -> None:
    text = f"a folder of reports, or a JSON file (default: the newest in {store.DEFAULT_FOLDER})"
    parser.add_argument("places", metavar="DIR", nargs="*", type=Path, help=text)
    parser.add_argument("--out", metavar="DIR", type=Path, help="also write the merged report")
    parser.add_argument("--markdown", action="store_true", help="print the report as Markdown")


def model(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")


def cache(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["list", "prune"], default="list")
    parser.add_argument("--all", action="store_true", help="prune what the default run uses too")


def _add_selection(parser: ArgumentParser) -> None:
    _add_list(parser, ["-s", "--scenario"], "scenarios", "SCENARIO", "a scenario's id, or a glob")
    _add_list(parser, ["-p", "--patch"], "patches", "PATCH", "a patch, with its scenarios")
    _add_out(parser)


def _add_out(parser: ArgumentParser) -> None:
    text = "where the report goes (default: %(default)s)"
    parser.add_argument("--out", metavar="DIR", type=Path, default=store.DEFAULT_FOLDER, help=text)


def _add_target_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--with",
        dest="requirements",
        metavar="REQUIREMENT",
        type=_requirement,
        action="append",
        default=[],
        help="add or change a package in each target, as in mlx==0.32.5",
    )
    _add_repo(parser)
    config(parser)
    add("--device", choices=["auto", *DEVICES], default="auto", help="default: auto")
    parser.set_defaults(served_model=None, may_crash=False)


def _add_conditions(parser: ArgumentParser, runs_scenarios: bool = True) -> None:
    _add_target_options(parser)
    add = parser.add_argument
    add("--model", metavar="ID_OR_DIR", type=_text, help="real weights: Hugging Face id or folder")
    add("--budget", type=_positive, help=f"thinking budget on --model (default: {DEFAULT_BUDGET})")
    add("--think-start", metavar="TEXT", type=_text, help="the marker that opens reasoning")
    add("--think-end", metavar="TEXT", type=_text, help="the marker that closes it")
    text = f"per scenario (default: {TIMEOUT}; {TIMEOUT_WITH_WEIGHTS} with --model)"
    add("--timeout", metavar="SECONDS", type=_positive, help=text)
    if runs_scenarios:
        add("--jobs", metavar="N", type=_positive, help="arms to run at once")
        add("--resume", action="store_true", help="keep what an interrupted run had finished")
        add(
            "--isolate",
            action="store_true",
            help="a new interpreter for each scenario and arm (slow)",
        )


def _add_repo(parser: ArgumentParser) -> None:
    text = "a fork or a clone, in upstream's place"
    parser.add_argument("--repo", metavar="URL_OR_DIR", type=_text, help=text)


def _add_list(parser: ArgumentParser, flags: list[str], dest: str, metavar: str, text: str) -> None:
    parser.add_argument(*flags, dest=dest, metavar=metavar, action="append", default=[], help=text)


def _positive(value: str) -> int:
    if not value.isdecimal() or int(value) < 1:
        raise argparse.ArgumentTypeError(f"{value!r} is not a whole number of at least 1")
    return int(value)


def _within(least: int, most: int) -> Callable[[str], int]:
    def number(value: str) -> int:
        if not value.isdecimal() or not least <= int(value) <= most:
            raise argparse.ArgumentTypeError(f"{value!r} is not a number from {least} to {most}")
        return int(value)

    return number


def _percent(value: str) -> float:
    if not re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?%?", value) or not float(value.rstrip("%")):
        raise argparse.ArgumentTypeError(f"{value!r} is not a percentage above 0 and below 100")
    return float(value.rstrip("%"))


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
