"""Say what an upgrade breaks, which patches can go, and whether your models change."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from stopgap_harness.cli import options, output, steps
from stopgap_harness.compare import subjects
from stopgap_harness.compare.comparison import compare_models
from stopgap_harness.errors import Exit, UsageError
from stopgap_harness.project.config import Project, load_project, open_project, words_of
from stopgap_harness.reports import document, store
from stopgap_harness.reports.upgrades import describe_upgrade
from stopgap_harness.running.pool import Pool
from stopgap_harness.upgrading.answer import Answer
from stopgap_harness.upgrading.checking import Check, standing_still
from stopgap_harness.upgrading.sides import Sides, sides_of


def add_options(parser: ArgumentParser) -> None:
    options.add_ends(parser)
    text = "in their place, compare the project as it was at this commit and as it is now"
    parser.add_argument("--base", metavar="REF", help=text)
    text = "our patches and scenarios too, every architecture, and every detail"
    parser.add_argument("--all", action="store_true", help=text)
    text = "run your server on both sides, by this command with {model} and {port}"
    parser.add_argument("--serve", metavar="COMMAND", action="append", default=[], help=text)
    options.add_selection(parser)
    options.add_conditions(parser)
    options.add_prompts(parser)
    options.add_no_speed(parser)
    text = "compare neither the replies of models nor their speed"
    parser.add_argument("--no-models", action="store_true", help=text)


def main(arguments: Namespace) -> Exit:
    if arguments.base and arguments.old:
        raise UsageError("give either targets or --base")
    old, new = options.ends_in(arguments)
    project = _project_of(arguments, is_assumed=old is None)
    # With no --model, the trust is meant for the project's models alone.
    trust = {"trust_remote_code": arguments.trust_remote_code and bool(arguments.model)}
    with (
        # -p may name a patch that reading has yet to find.
        steps.workers_for(arguments, project, patches=[], **trust) as pool,
        sides_of(pool.plan, old, new, arguments.base) as sides,
    ):
        pool.progress.doing("resolving your requirements")
        pool.remark(each.against(sides.new.id) for each in sides.blockers)
        if sides.stands_still and not (sides.blockers if arguments.base else arguments.serve):
            answer = standing_still(pool, sides)
        else:
            store.check_writable(arguments.out)
            answer = _run(arguments, pool, sides)
    _tell(arguments, answer)
    return answer.exit_status


def _project_of(arguments: Namespace, is_assumed: bool) -> Project:
    try:
        words = tuple(map(words_of, arguments.serve))
    except ValueError as error:
        raise UsageError(f"--serve: {error}") from None
    project = load_project(arguments.config, is_assumed, ["server"] if words else [])
    if words and not project.pythonpath:
        project = open_project(project.root / "pyproject.toml", purposes=["server"])
    return replace(project, serve=words or project.serve)


def _run(arguments: Namespace, pool: Pool, sides: Sides) -> Answer:
    models = [arguments.model] if arguments.model else []
    is_trusted, prompts = arguments.trust_remote_code, arguments.prompts
    named = []
    if pool.plan.project.serve or not arguments.no_models:
        named = subjects.named(pool, models, [], is_trusted, prompts, with_the_projects=True)
    if named:  # Before the long wait, not after it.
        subjects.refuse_unknown(named, [target.code() for target in sides])
    chosen = replace(pool.plan.options, patches=arguments.patches)
    check = Check(pool, sides, chosen, arguments.all, named)
    answer = check.run()
    if arguments.no_models or not answer.assessment or answer.assessment.run.outside_troubles:
        return answer
    with_speed = not arguments.no_speed and bool(named or answer.is_whole)
    if not answer.is_whole:
        named += check.reading.architectures(sides.old.code(), apart_from=named)
    if named or answer.is_whole:
        timed = [each for each in named if each.name in (*models, *pool.plan.project.models)]
        answer.models = compare_models(pool, sides.old, sides.new, named, with_speed, timed)
    return answer


def _tell(arguments: Namespace, answer: Answer) -> None:
    run = {}
    if answer.assessment:
        answer.assessment = output.save(answer.assessment, arguments.out)
        output.name_report(answer.assessment, aside=True)
        run = document.content(answer.assessment)
    own = {
        "project": answer.breakage,
        "moved": answer.moved,
        "todo": answer.todo,
        "unchecked": answer.unchecked,
        "exit_status": answer.exit_status,
    }
    text = output.comment(describe_upgrade(answer))
    output.answer(arguments, text, answer.names, run, answer.patches, answer.models, own)
