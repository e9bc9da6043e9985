"""Find where a scenario's outcome changed."""

import asyncio
from argparse import ArgumentParser, Namespace

from stopgap_harness.cli import options, output, steps
from stopgap_harness.errors import Exit, UsageError
from stopgap_harness.reports import changes
from stopgap_harness.tracking.bisect import bisect, bisect_mlx
from stopgap_harness.tracking.histories import history_between, mlx_between


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("scenario", metavar="SCENARIO")
    parser.add_argument("old", metavar="OLD", help="a release, a git ref, pr:N or mlx==VERSION")
    parser.add_argument("new", metavar="NEW", help="a later one")
    options.add_conditions(parser)


def main(arguments: Namespace) -> Exit:
    with steps.workers_for(arguments, scenarios=[arguments.scenario]) as pool:
        if (count := len(pool.plan.selection.scenarios)) > 1:
            raise UsageError(f"{arguments.scenario!r} matches {count} scenarios: name one")
        if of_mlx := mlx_between(arguments.old, arguments.new):
            found = asyncio.run(bisect_mlx(of_mlx, pool))
        else:
            found = bisect(history_between(arguments.old, arguments.new, pool.plan.names), pool)
    output.answer(arguments, changes.describe_bisection(found), found)
    return Exit.AS_DECLARED if found.first else Exit.NO_ANSWER
