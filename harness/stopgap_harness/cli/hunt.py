"""Look for faults that no scenario covers."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any, get_args

from stopgap_harness.cli import options, output, steps, values
from stopgap_harness.errors import Exit, NoAnswer, UsageError
from stopgap_harness.hunt import architectures, hunting
from stopgap_harness.hunt.real_configs import real_config
from stopgap_harness.judging.assessment import assess
from stopgap_harness.records.runs import Run
from stopgap_harness.reports import document, store, terminal
from stopgap_harness.running.readiness import require_working
from stopgap_harness.targets.servers import is_url
from stopgap_harness.wire.cases import Oracle


def add_options(parser: ArgumentParser) -> None:
    add, many = parser.add_argument, partial(parser.add_argument, action="append", default=[])
    names: dict[str, Any] = {"type": values.names, "action": "extend"}
    many(
        "-t",
        "--target",
        dest="targets",
        metavar="TARGET",
        **names,
        required=True,
        help=options.TARGET,
    )
    many(
        "--arch",
        dest="archs",
        metavar="MODEL_TYPE",
        **names,
        help="default: all that the target has",
    )
    text = "shrink this model's configuration: a config.json, a folder or a Hugging Face id"
    add("--model", dest="real_model", metavar="CONFIG_ID_OR_DIR", type=values.text, help=text)
    many("--oracle", dest="oracles", choices=get_args(Oracle), help="default: all")
    for flag, name, limits, default, text in (
        ("--seed", "N", (0, 2**64), 0, "the same seed repeats a hunt"),
        ("--examples", "N", (1, 10_000), 16, "cases for each trial, before shrinking"),
        ("--time-budget", "SECONDS", (1, 10**6), 1800, "what is left then counts as not checked"),
        ("--timeout", "SECONDS", (1, 10**6), 60, "a case that takes longer counts as a hang"),
    ):
        add(
            flag,
            metavar=name,
            type=values.within(*limits),
            default=default,
            help=f"{text} ({default})",
        )
    add(
        "--patched",
        action="store_true",
        help="hunt after our patches and yours, for what they leave",
    )
    add("--jobs", metavar="N", type=values.positive, help="architectures to check at once")
    options.add_out(parser)
    options.add_target_options(parser)


def main(arguments: Namespace) -> Exit:
    run = _hunt(arguments)
    (found,) = run.hunts
    assessment = output.save(assess(run), arguments.out)
    folder = assessment.report and store.findings_folder(assessment.report, 0)
    if arguments.json:
        output.answer(
            arguments, "", document.hunt_content(found, folder), document.content(assessment)
        )
    else:
        terminal.show_assessment(assessment)
    output.name_report(assessment, aside=arguments.json)
    if found.findings and folder:
        stream = sys.stderr if arguments.json else sys.stdout
        print(f"A script and a scenario for each finding: {folder}", file=stream)
    return Exit.INTERRUPTED if found.was_interrupted else assessment.exit_status


def _hunt(arguments: Namespace) -> Run:
    if len(set(arguments.targets)) > 1:
        raise UsageError("a hunt takes one target: run one for each")
    if is_url(arguments.targets[0]):
        raise UsageError("a server at a URL cannot be hunted: the hunt builds models of its own")
    if arguments.archs and arguments.real_model:
        raise UsageError("--model names its architecture itself: leave out --arch")
    with steps.workers_for(arguments) as pool:
        (target,) = pool.plan.targets(arguments.targets)
        archs, config = architectures.chosen(target.code(), arguments.archs), None
        store.check_writable(arguments.out)
        require_working(pool, target)
        if arguments.real_model:
            config = real_config(arguments.real_model, pool.workspace)
            archs = [architectures.architecture_for(target.code(), config)]
        if not archs:
            raise NoAnswer(f"{target.id} has no architecture in mlx_lm/models")
        settings = hunting.Settings(
            archs=archs,
            is_named=bool(arguments.archs or config),
            oracles=list(dict.fromkeys(arguments.oracles or get_args(Oracle))),
            seed=arguments.seed,
            examples=arguments.examples,
            seconds=arguments.time_budget,
            patched=arguments.patched,
            model=arguments.real_model,
            real_config=config,
        )
        return hunting.hunt(pool, target, settings)
