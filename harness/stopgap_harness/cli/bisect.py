"""Find where a scenario's outcome, or a model's replies or speed, changed."""

import asyncio
from argparse import ArgumentParser, Namespace

from stopgap_harness.cli import options, output, steps
from stopgap_harness.compare import subjects
from stopgap_harness.compare.questions import RepliesQuestion, SpeedQuestion
from stopgap_harness.errors import Exit, UsageError
from stopgap_harness.reports import changes
from stopgap_harness.running.pool import Pool
from stopgap_harness.tracking.bisect import Question, ScenarioQuestion, bisect, bisect_mlx
from stopgap_harness.tracking.histories import history_between, mlx_between


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = "%(prog)s [options] (SCENARIO | --replies | --speed) OLD NEW"
    text = "OLD and NEW are each a release, a git ref, pr:N or mlx==VERSION"
    add("words", metavar="[SCENARIO] OLD NEW", nargs="+", help=text)
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--replies", action="store_true", help="in place of SCENARIO: a model's replies")
    instead("--speed", action="store_true", help="in place of SCENARIO: how fast it decodes")
    options.add_list(parser, ["--arch"], "archs", "MODEL_TYPE", "with those: a tiny model")
    options.add_prompts(parser)
    options.add_conditions(parser)


def main(arguments: Namespace) -> Exit:
    is_of_a_model = arguments.replies or arguments.speed
    if len(arguments.words) != (2 if is_of_a_model else 3):
        raise UsageError("give one of SCENARIO, --replies and --speed, and then OLD and NEW")
    if not is_of_a_model and (arguments.archs or arguments.prompts):
        raise UsageError("--arch and --prompts go with --replies or --speed")
    *scenarios, old, new = arguments.words
    # Its --model may be a configuration alone, which a scenario's may not.
    unset = {"model": None, "trust_remote_code": False} if is_of_a_model else {}
    with steps.workers_for(arguments, None, scenarios=scenarios, **unset) as pool:
        if scenarios and (count := len(pool.plan.selection.scenarios)) > 1:
            raise UsageError(f"{scenarios[0]!r} matches {count} scenarios: name one")
        question = _about_a_model(arguments, pool) if is_of_a_model else ScenarioQuestion(pool)
        if of_mlx := mlx_between(old, new):
            found = asyncio.run(bisect_mlx(of_mlx, pool, question))
        else:
            found = bisect(history_between(old, new, pool.plan.names), pool, question)
    output.answer(arguments, changes.describe_bisection(found), found)
    return Exit.AS_DECLARED if found.first else Exit.NO_ANSWER


def _about_a_model(arguments: Namespace, pool: Pool) -> Question:
    models = [arguments.model] if arguments.model else []
    named = subjects.named(
        pool, models, arguments.archs, arguments.trust_remote_code, arguments.prompts
    )
    if len(named) > 1 or (arguments.replies and not named):
        raise UsageError("name one model, with --arch or --model")
    if arguments.replies:
        return RepliesQuestion(pool, named[0])
    return SpeedQuestion(pool, named[0] if named else subjects.BUILT_IN)
