"""What an upgrade does to a project's own code: its imports, its tests and its uses of mlx-lm."""

import asyncio
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from stopgap_harness.audit.accepting import with_accepted
from stopgap_harness.audit.api import Api
from stopgap_harness.audit.survey import Audit, ChangedUse, audit
from stopgap_harness.project.config import Project
from stopgap_harness.records.own_tests import Attempt
from stopgap_harness.records.runs import Run
from stopgap_harness.running.own_tests import Attempts, import_modules, run_tests
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.sides import Side
from stopgap_harness.system.python_files import keeping_trees, python_files
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.installed import modules_in
from stopgap_harness.upgrading.sides import Sides, solved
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


@dataclass(frozen=True)
class Failure:
    """Of something that works on FROM."""

    kind: Literal["module", "package", "test"]
    name: str
    cause: str
    places: tuple[str, ...]


@dataclass(frozen=True)
class Checked:
    breakage: Breakage
    failures: list[Failure]
    still_passing: list[str]  # Of the listed tests.


def read(project: Project, sides: Sides) -> Audit:
    if sides.has_same_code:
        return Audit()
    with keeping_trees():
        found = audit(project.root, Api(sides.old.code()), Api(sides.new.code()), with_diffs=True)
    return with_accepted(found, project.root, project.root, project.accept)


async def check(pool: Pool, sides: Sides, run: Run, found: Audit) -> Checked:
    project, earlier = pool.plan.project, sides.as_it_was(pool)
    packages = _packages_at_risk(sides)
    modules = [*dict.fromkeys(_modules_of(project, ["mlx", *packages]))]
    imports = await asyncio.gather(
        import_modules(earlier, sides.old, [*packages, *modules]),
        import_modules(pool, sides.new, [*packages, *modules]),
    )
    before = await _tests_on(earlier, sides.old, run)
    after = await _tests_on(pool, sides.new, run)
    if sides.is_since_a_commit:  # A test that is new has no earlier result, and one may be gone.
        before.events = {n: e for n, e in before.events.items() if not _is_gone(n, after)}
    importing, passing = _passed(imports[0]), _passed(before)
    stopped_importing, stopped_passing = _failing(importing, imports[1]), _failing(passing, after)
    unchecked = {name: _cause(imports[0].of(name)) for name in modules if name not in importing}
    unchecked |= _failing(before.names(project.tests), before)
    if sides.is_since_a_commit:
        working = {*_passed(imports[1]), *_passed(after)}
        unchecked = {name: why for name, why in unchecked.items() if not _has(working, name)}

    def places(attempts: Attempts, name: str) -> tuple[str, ...]:
        if place := attempts.events.get(name, {}).get("place"):
            return (os.path.relpath(place, project.root),)
        return packages.get(name) or ((name.partition("::")[0],) if attempts is after else ())

    failures = [
        Failure("package" if name in packages else "module", name, why, places(imports[1], name))
        for name, why in stopped_importing.items()
    ]
    failures += [Failure("test", n, why, places(after, n)) for n, why in stopped_passing.items()]
    breakage = Breakage(
        modules=len({*importing} & {*modules}),
        tests=len(passing),
        files=found.files,
        stopped_importing=stopped_importing,
        stopped_passing=stopped_passing,
        unchecked=unchecked,
        breaks=[each for each in found.findings if each.severity == "breaks"],
        review=sum(each.severity == "review" for each in found.findings),
        accepted=len(found.accepted),
    )
    listed = [test for test in passing if any(is_within(test, path) for path in project.tests)]
    return Checked(breakage, failures, [test for test in listed if test not in stopped_passing])


def _is_gone(test: str, after: Attempts) -> bool:
    return test not in after.events and not any(is_within(test, e) for e in after.uncollected)


def _has(names: Collection[str], path: str) -> bool:
    return any(is_within(name, path) for name in names)


def _packages_at_risk(sides: Sides) -> dict[str, tuple[str, ...]]:
    """By module, the lines that require each dependency that moves, or needs one that does."""
    if (new := solved(sides.new)) is None:
        return {}
    at_risk = new.resolution.needing(*sides.moved)
    direct = [e for e in new.request.statements if e.role == "needs" and e.name in at_risk]
    return {
        module: tuple(filter(None, [each.place]))
        for each in direct
        for module in modules_in(sides.new.python.parents[1], each.name)
    }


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


def _modules_of(project: Project, packages: Sequence[str]) -> Iterator[str]:
    """The installers, and what uses mlx-lm or these packages. A loose script may run on import."""
    yield from (p.install.partition(":")[0] for p in project.catalog.patches if p.install)
    uses = re.compile(rb"mlx_lm|(?m:^\s*(?:import|from) +(?:%b)\b)" % "|".join(packages).encode())
    # These are made to be imported, though they may have no __init__.py.
    declared = {name.replace("-", "_") for name in (project.stated.own if project.stated else ())}
    declared |= {entry.partition(":")[0] for entry in project.scripts.values()}
    for folder in project.pythonpath:
        for file in filter(lambda each: each.is_file(), python_files(folder, [])):
            parts = file.relative_to(folder).with_suffix("").parts
            is_declared = parts[0] in declared or ".".join(parts) in declared
            is_in_package = is_declared or (folder / parts[0] / "__init__.py").is_file()
            is_left_out = is_test_file(file) or {"tests", "__main__"} & {*parts}
            if is_in_package and not is_left_out and uses.search(file.read_bytes()):
                yield ".".join(parts).removesuffix(".__init__")


def _passed(attempts: Attempts) -> list[str]:
    return [name for name in attempts.events if attempts.of(name).outcome == "passed"]


def _failing(names: Sequence[str], attempts: Attempts) -> dict[str, str]:
    return {n: _cause(attempts.of(n)) for n in names if attempts.of(n).outcome != "passed"}


def _cause(attempt: Attempt) -> str:
    return attempt.detail if attempt.outcome == "failed" else str(attempt)


def is_listed(test: str, project: Project) -> bool:
    paths = [*project.tests, *(path for patch in project.catalog.patches for path in patch.tests)]
    return any(is_within(test, path) or is_within(path, test) for path in paths)
