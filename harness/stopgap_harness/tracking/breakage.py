"""What an upgrade does to a project's own code: its imports, its tests and its uses of mlx-lm."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stopgap_harness.audit.accepting import with_accepted
from stopgap_harness.audit.api import Api
from stopgap_harness.audit.survey import ChangedUse, audit
from stopgap_harness.project.config import Project
from stopgap_harness.records.own_tests import Attempt
from stopgap_harness.records.runs import Run
from stopgap_harness.running.own_tests import Attempts, import_modules, run_tests
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.sides import Side
from stopgap_harness.system.python_files import python_files
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.sources import is_test_file, is_within


@dataclass(frozen=True)
class Breakage:
    modules: int = 0  # How many import on FROM.
    tests: int = 0  # How many pass there.
    files: int = 0  # How many were audited.
    # Each with its cause.
    stopped_importing: dict[str, str] = field(default_factory=dict)
    stopped_passing: dict[str, str] = field(default_factory=dict)
    unchecked: dict[str, str] = field(default_factory=dict)  # They fail on FROM too.
    breaks: list[ChangedUse] = field(default_factory=list)
    review: int = 0  # How many of the audit's findings need a look.
    accepted: int = 0

    @property
    def is_bad(self) -> bool:
        return bool(self.stopped_importing or self.stopped_passing or self.breaks)


async def breakage_of(pool: Pool, old: Testable, new: Testable, run: Run) -> Breakage:
    project = pool.plan.project
    modules = list(dict.fromkeys(_modules_of(project)))
    imports = await asyncio.gather(*(import_modules(pool, each, modules) for each in (old, new)))
    before, after = [await _tests_on(pool, each, run) for each in (old, new)]
    importing, passing = _passed(imports[0]), _passed(before)
    found = audit(project.root, Api(old.code()), Api(new.code()), with_diffs=False)
    found = with_accepted(found, project.root, project.root, project.accept)
    failing = [
        name for name in [*modules, *before.names(project.tests)] if name not in importing + passing
    ]
    return Breakage(
        modules=len(importing),
        tests=len(passing),
        files=found.files,
        stopped_importing=_failing(importing, imports[1]),
        stopped_passing=_failing(passing, after),
        unchecked={
            name: _cause((imports[0] if name in modules else before).of(name)) for name in failing
        },
        breaks=[each for each in found.findings if each.severity == "breaks"],
        review=sum(each.severity == "review" for each in found.findings),
        accepted=len(found.accepted),
    )


async def _tests_on(pool: Pool, target: Testable, run: Run) -> Attempts:
    """The project's tests, and those of its patches, which the run has already tried."""
    named = pool.plan.project.tests
    attempts = await run_tests(pool, Side(target), named) if named else Attempts()
    for test in (each for each in run.tests if each.target == target.id):
        if not any(is_within(test.test, path) for path in named):
            attempts.events[test.test] = {"outcome": test.on.outcome, "detail": test.on.detail}
    for patch in run.patches:
        if cause := pool.describe(target).install_errors.get(patch.id):
            attempts.uncollected |= dict.fromkeys(patch.tests, cause)
    return attempts


def _modules_of(project: Project) -> Iterator[str]:
    """The installers, and what names mlx-lm inside a package. A loose script may run on import."""
    yield from (p.install.partition(":")[0] for p in project.catalog.patches if p.install)
    for folder in project.pythonpath:
        for file in filter(lambda each: each.is_file(), python_files(folder, [])):
            parts = file.relative_to(folder).with_suffix("").parts
            is_in_package = (folder / parts[0] / "__init__.py").is_file()
            is_left_out = is_test_file(file) or {"tests", "__main__"} & {*parts}
            if is_in_package and not is_left_out and b"mlx_lm" in file.read_bytes():
                yield ".".join(parts).removesuffix(".__init__")


def _passed(attempts: Attempts) -> list[str]:
    return [name for name in attempts.events if attempts.of(name).outcome == "passed"]


def _failing(names: Sequence[str], attempts: Attempts) -> dict[str, str]:
    return {n: _cause(attempts.of(n)) for n in names if attempts.of(n).outcome != "passed"}


def _cause(attempt: Attempt) -> str:
    return attempt.detail if attempt.outcome == "failed" else str(attempt)
