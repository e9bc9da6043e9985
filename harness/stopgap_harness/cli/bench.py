"""Measure throughput, with intervals."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace

from packaging.version import Version

from stopgap_harness.bench.comparing import benchmark
from stopgap_harness.cli import options, output, steps, values
from stopgap_harness.errors import Exit, UsageError
from stopgap_harness.judging.assessment import assess, slowdown
from stopgap_harness.reports import document, store, terminal
from stopgap_harness.running.own_tests import replaced_by
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.readiness import require_working
from stopgap_harness.running.starts import starts_for
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.targets.servers import is_url
from stopgap_harness.wire.settings import BATCHES, VARIANTS, BenchSettings

_PROCESSES = 6


def add_options(parser: ArgumentParser) -> None:
    text = f"{options.TARGET} (default: the two newest pinned releases)"
    options.add_list(parser, ["-t", "--target"], "targets", "TARGET", text)
    text = "time this one patch, on against off, on the model that it concerns"
    options.add_list(parser, ["-p", "--patch"], "patches", "PATCH", text)
    add, usual = parser.add_argument, BenchSettings()
    add("--variant", dest="variants", choices=usual.variants, action="append", help="default: all")
    text = f"requests at once (default: {', '.join(map(str, usual.batches))})"
    add(
        "--batch",
        dest="batches",
        metavar="N",
        type=values.within(1, 32),
        action="append",
        help=text,
    )
    for flag, limits, default, text in (
        ("--rounds", (8, 1000), usual.rounds, "rounds of each case"),
        ("--processes", (2, 100), _PROCESSES, "for each side, which share the rounds"),
        ("--prompt-tokens", (2, 100_000), usual.prompt_tokens, "in each prompt"),
        ("--tokens", (1, 512), usual.tokens, "decode steps in each round"),
    ):
        add(
            flag,
            metavar="N",
            type=values.within(*limits),
            default=default,
            help=f"{text} ({default})",
        )
    text = f"the difference that counts as none ({usual.margin * 100:g})"
    add("--margin", metavar="PERCENT", type=values.percent, default=usual.margin * 100, help=text)
    text = "exit with 1 if anything is surely slower, and by more than this"
    add("--fail-if-slower", metavar="PERCENT", type=values.percent, help=text)
    options.add_out(parser)
    options.add_conditions(parser, runs_scenarios=False)


def _for_one_patch(
    arguments: Namespace, pool: Pool, target: Testable, settings: BenchSettings
) -> BenchSettings:
    if len(patches := pool.plan.selection.patches) > 1:
        raise UsageError("bench times one patch at a time: give -p once")
    if patches[0].is_source_only:
        raise UsageError(f"{patches[0].id} names no `install`, so it cannot be switched on")
    require_working(pool, target)
    names = asyncio.run(replaced_by(pool, target, patches[0]))
    starts = starts_for(patches[0], names, target.code() / "mlx_lm")
    arch = next((each.input["arch"] for each in starts if "arch" in each.input), None)
    variants, batches = arguments.variants or ["plain"], arguments.batches or [1, 8]
    return replace(
        settings, variants=variants, batches=batches, arch=None if arguments.model else arch
    )


def main(arguments: Namespace) -> Exit:
    if any(map(is_url, arguments.targets)):
        raise UsageError(
            "a server at a URL cannot be benchmarked: its device and model are unknown"
        )
    if arguments.processes > arguments.rounds:
        raise UsageError("each process needs a round: give more --rounds, or fewer --processes")
    possible = [each for each in VARIANTS if not (arguments.model and each == "hybrid")]
    if any(each not in possible for each in arguments.variants or ()):
        raise UsageError("--variant hybrid has a tiny model of its own, so it takes no --model")
    settings = BenchSettings(
        variants=list(dict.fromkeys(arguments.variants or possible)),
        batches=list(dict.fromkeys(arguments.batches or BATCHES)),
        rounds=arguments.rounds,
        prompt_tokens=arguments.prompt_tokens,
        tokens=arguments.tokens,
        margin=min(arguments.margin, arguments.fail_if_slower or 100) / 100,
        processes=arguments.processes,
    )
    with steps.workers_for(arguments) as pool:
        local = [name for name in pool.plan.project.targets if not is_url(name)]
        chosen = arguments.targets or local or sorted(PINNED, key=Version)[-2:]
        targets = [*map(pool.plan.names.target, chosen)]
        store.check_writable(arguments.out)
        if arguments.patches:
            settings = _for_one_patch(arguments, pool, targets[-1], settings)
        run, documents = asyncio.run(benchmark(pool, targets, settings))
    assert run.bench is not None
    too_slow = (
        run.bench.slower_by_over(arguments.fail_if_slower) if arguments.fail_if_slower else []
    )
    assessment = replace(assess(run), actions=[*map(slowdown, too_slow)])
    assessment = output.save(assessment, arguments.out, documents)
    if arguments.json:
        sys.stdout.write(document.to_json(assessment))
    else:
        terminal.show_assessment(assessment)
    output.name_report(assessment, aside=arguments.json)
    return assessment.exit_status
