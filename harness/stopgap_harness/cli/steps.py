"""The steps that several commands share."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from stopgap_harness.project.config import Project
from stopgap_harness.running import cache
from stopgap_harness.running.options import Options
from stopgap_harness.running.plan import Plan
from stopgap_harness.running.pool import Pool, open_pool
from stopgap_harness.system.progress import show_progress


@contextmanager
def workers_for(
    arguments: Namespace, project: Project | None = None, **overrides: Any
) -> Iterator[Pool]:
    names = {field.name for field in fields(Options)}
    given = {name: value for name, value in vars(arguments).items() if name in names}
    plan = Plan.of(Options(**given | overrides), project)
    with cache.in_use(), show_progress() as progress, open_pool(plan, progress) as pool:
        yield pool
