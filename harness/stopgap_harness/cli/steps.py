"""The steps that several commands share."""

import asyncio
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from stopgap_harness.bench.throughput import with_throughput
from stopgap_harness.judging.assessment import Assessment, assess
from stopgap_harness.project.config import Project
from stopgap_harness.reports import store
from stopgap_harness.running import cache
from stopgap_harness.running.matrix import run_matrix
from stopgap_harness.running.options import Options
from stopgap_harness.running.plan import Plan
from stopgap_harness.running.pool import Pool, open_pool
from stopgap_harness.system.progress import show_progress
from stopgap_harness.targets.releases import PINNED


@contextmanager
def workers_for(
    arguments: Namespace, project: Project | None = None, **overrides: Any
) -> Iterator[Pool]:
    names = {field.name for field in fields(Options)}
    given = {name: value for name, value in vars(arguments).items() if name in names}
    plan = Plan.of(Options(**given | overrides), project)
    with cache.in_use(), show_progress() as progress, open_pool(plan, progress) as pool:
        yield pool


def assess_targets(
    arguments: Namespace,
    names: Sequence[str],
    measures_throughput: bool = False,
) -> Assessment:
    with workers_for(arguments) as pool:
        targets = pool.plan.targets(names or pool.plan.project.targets or PINNED)
        store.check_writable(arguments.out)
        run = asyncio.run(run_matrix(pool, targets, pool.prepare(targets)))
        if measures_throughput:
            run = asyncio.run(with_throughput(pool, targets, run))
    return assess(run)
