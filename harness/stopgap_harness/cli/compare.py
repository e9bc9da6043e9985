"""Say whether a model answers the same, and as fast, on another target."""

from argparse import ArgumentParser, Namespace

from stopgap_harness.cli import options, output, steps, values
from stopgap_harness.compare import subjects
from stopgap_harness.compare.comparison import compare_models
from stopgap_harness.errors import Exit
from stopgap_harness.project.config import load_project
from stopgap_harness.reports import changes
from stopgap_harness.running.plan import TIMEOUT, TIMEOUT_WITH_WEIGHTS


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_ends(parser)
    text = "real weights, by Hugging Face id or folder; or a config.json alone, for a tiny model"
    add(
        "--model",
        dest="models",
        metavar="ID_OR_DIR",
        type=values.text,
        action="append",
        default=[],
        help=text,
    )
    text = "a tiny model of this type (default: the project's `models`, or else every type)"
    options.add_list(parser, ["--arch"], "archs", "MODEL_TYPE", text)
    options.add_prompts(parser)
    options.add_no_speed(parser)
    text = "let a model run its own Python files"
    add("--trust-remote-code", dest="is_trusted", action="store_true", help=text)
    options.add_target_options(parser)
    text = f"for one step of a model (default: {TIMEOUT}; {TIMEOUT_WITH_WEIGHTS} with weights)"
    add("--timeout", metavar="SECONDS", type=values.positive, help=text)
    add("--jobs", metavar="N", type=values.positive, help="workers at once, for tiny models")


def main(arguments: Namespace) -> Exit:
    ends = options.ends_in(arguments)
    project = load_project(arguments.config, is_assumed=ends[0] is None)
    with steps.workers_for(arguments, project) as pool:
        targets = pool.plan.names.ends(*ends)
        named = subjects.named(
            pool, arguments.models, arguments.archs, arguments.is_trusted, arguments.prompts
        )
        pool.require(targets)
        found = compare_models(pool, targets[0], targets[1], named, not arguments.no_speed)
        old, new = map(pool.describe, targets)
    text = output.comment(changes.describe_comparison(found, old, new))
    about = {"from": old.id, "to": new.id, "targets": [old, new]}
    output.answer(arguments, text, about, found, {"exit_status": found.exit_status})
    return found.exit_status
