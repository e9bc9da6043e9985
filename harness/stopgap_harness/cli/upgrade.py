"""Say which patches to drop, keep and add, and what of your project and models changes."""

import asyncio
from argparse import ArgumentParser, Namespace
from pathlib import Path

from stopgap_harness.cli import options, output, steps
from stopgap_harness.compare import subjects
from stopgap_harness.compare.comparison import compare_models
from stopgap_harness.compare.findings import Findings
from stopgap_harness.errors import Exit, UsageError, worst
from stopgap_harness.judging.assessment import assess
from stopgap_harness.project.config import find_config
from stopgap_harness.project.pins import pins_since
from stopgap_harness.records.runs import GATED, Run
from stopgap_harness.reports import changes, document, store
from stopgap_harness.running.matrix import run_matrix
from stopgap_harness.running.pool import Pool
from stopgap_harness.system.credentials import without_credentials
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.servers import is_url
from stopgap_harness.tracking.breakage import Breakage, breakage_of
from stopgap_harness.tracking.upgrade import compare


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="FROM", nargs="?", help=options.TARGET)
    parser.add_argument("new", metavar="TO", nargs="?", help="the same")
    text = "in their place, read the project's pin of mlx-lm at this commit and now"
    parser.add_argument("--base", metavar="REF", help=text)
    options.add_selection(parser)
    options.add_conditions(parser)
    options.add_prompts(parser)
    options.add_no_speed(parser)
    text = "compare neither the replies of models nor their speed"
    parser.add_argument("--no-models", action="store_true", help=text)


def main(arguments: Namespace) -> Exit:
    ends = _ends(arguments)
    if arguments.base and ends[0] == ends[1]:
        pin = without_credentials(ends[0])
        output.answer(arguments, f"The pin of mlx-lm is still {pin}.\n", {"from": pin, "to": pin})
        return Exit.AS_DECLARED
    # With no --model, the trust is meant for the project's models alone.
    is_trusted = arguments.trust_remote_code and bool(arguments.model)
    with steps.workers_for(arguments, trust_remote_code=is_trusted) as pool:
        store.check_writable(arguments.out)
        if len(targets := pool.plan.targets(ends)) < 2:
            raise UsageError(f"both ends are {targets[0].id}")
        named = [] if arguments.no_models else _models(arguments, pool)
        if not (unbuilt := pool.prepare(targets)):  # Before the long wait, not after it.
            subjects.refuse_unknown(named, [target.code() for target in targets])
        run, breakage = asyncio.run(_run_both(pool, targets, unbuilt))
        found = Findings()
        if not (_has_trouble(run) or arguments.no_models):
            found = compare_models(pool, targets[0], targets[1], named, not arguments.no_speed)
    assessment, (old, new) = output.save(assess(run), arguments.out), run.targets
    change = compare(assessment, old, new)
    output.name_report(assessment, aside=True)
    text = output.comment(changes.describe_upgrade(assessment, change, old, new, breakage, found))
    about = {"from": old.id, "to": new.id, "project": breakage}
    output.answer(arguments, text, about, document.content(assessment), change, found)
    patched = run.results_of(new, GATED)
    is_unmended = any(patched[id].outcome != "holds" for id in change.broke)
    is_bad = is_unmended or (breakage and breakage.is_bad)
    if found.interrupted:
        return Exit.INTERRUPTED
    statuses = [Exit.ACTION_NEEDED if is_bad else assessment.exit_status]
    if (own := found.only(pool.plan.project.models)).replies:
        statuses.append(own.exit_status)
    return worst(statuses)


def _models(arguments: Namespace, pool: Pool) -> list[subjects.Subject]:
    """The project's, and that of --model."""
    models = [arguments.model] if arguments.model else []
    is_trusted, prompts = arguments.trust_remote_code, arguments.prompts
    return subjects.named(pool, models, [], is_trusted, prompts, with_the_projects=True)


def _ends(arguments: Namespace) -> tuple[str, str]:
    if bool(arguments.base) == bool(arguments.old) or (arguments.old and not arguments.new):
        raise UsageError("give either FROM and TO, or --base")
    if arguments.base:
        config = find_config(arguments.config)
        return pins_since(arguments.base, config.parent if config else Path.cwd())
    if is_url(arguments.old) or is_url(arguments.new):
        raise UsageError("a server at a URL has no patches to compare")
    return arguments.old, arguments.new


async def _run_both(
    pool: Pool, targets: list[Testable], unbuilt: dict[str, str]
) -> tuple[Run, Breakage | None]:
    run = await run_matrix(pool, targets, unbuilt)
    if _has_trouble(run) or not pool.plan.project.pythonpath:
        return run, None
    pool.progress.doing("checking your project")
    return run, await breakage_of(pool, targets[0], targets[1], run)


def _has_trouble(run: Run) -> bool:
    return any(each.trouble for each in run.targets)
