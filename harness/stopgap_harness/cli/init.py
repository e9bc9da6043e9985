"""Find your patches, and write their entries."""

import asyncio
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stopgap_harness.adoption.discovery import discover
from stopgap_harness.adoption.patches import NotInstalled
from stopgap_harness.adoption.reading import find_patches, unresolved_in, without_entries
from stopgap_harness.audit.api import Api
from stopgap_harness.cli import options, output, steps, values
from stopgap_harness.errors import Exit, UsageError
from stopgap_harness.project.config import Project, config_to_edit, open_project
from stopgap_harness.project.editing import add_entries, one_at_a_time
from stopgap_harness.project.installers import trouble_with
from stopgap_harness.project.sources import read_sources
from stopgap_harness.running.plan import TIMEOUT
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.readiness import require_working
from stopgap_harness.system.python_files import keeping_trees
from stopgap_harness.system.text import printable, short
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.releases import PINNED

_NEWEST_FIRST = [*reversed(PINNED)]


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    text = (
        "module:function to call, or a module that patches when imported. These are run, with "
        "your tests. With none, your source is read, and nothing is run"
    )
    add("installers", metavar="INSTALLER", nargs="*", help=text)
    text = "the mlx-lm that your project runs on today (default: by its pins)"
    options.add_list(parser, ["-t", "--target"], "targets", "TARGET", text)
    options.add_target_options(parser)
    text = f"per installer, test and scenario (default: {TIMEOUT})"
    add("--timeout", metavar="SECONDS", type=values.positive, help=text)
    add("--list-tests", action="store_true", help="name the test files; run and write none")
    options.add_list(parser, ["--skip-tests"], "left_out", "PATH", "a file, a folder or a glob")
    text = "run none of your tests"
    add("--no-tests", dest="left_out", action="append_const", const="*", help=text)


@dataclass
class _Outcome:
    name: str | None  # Of the target. With None, it is the project's own environment.
    target: str = ""
    patches: list[dict[str, Any]] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    has_failed: bool = False


def main(arguments: Namespace) -> Exit:
    with one_at_a_time(config := config_to_edit(arguments.config)):
        return _init(arguments, config)


def _init(arguments: Namespace, config: Path) -> Exit:
    project = open_project(config)
    for install in arguments.installers:
        if trouble := trouble_with(install, project.pythonpath, may_be_installed=True):
            raise UsageError(trouble)
    if arguments.list_tests and not arguments.installers:
        raise UsageError("--list-tests goes with an installer: with none, no test is run")
    candidates = _candidates(arguments, project)
    outcome = _Outcome(candidates[0])
    if not arguments.installers:
        _read(arguments, config, project, outcome)
    for install in dict.fromkeys(arguments.installers):
        # Once an entry is written, so is its target.
        names = [outcome.name] if outcome.patches else candidates
        _run(arguments, config, install, names, outcome)
    if outcome.has_failed and not outcome.patches:
        raise UsageError("; ".join(outcome.remarks))
    facts = {"file": str(config), "target": outcome.target, "patches": outcome.patches}
    text = _words(outcome, os.path.relpath(config))
    output.answer(arguments, printable(text), facts | {"remarks": outcome.remarks})
    return Exit.NO_ANSWER if outcome.has_failed else Exit.AS_DECLARED


def _candidates(arguments: Namespace, project: Project) -> Sequence[str | None]:
    """What the project may run on today, the likeliest first."""
    named: Sequence[str] = arguments.targets or project.targets
    return named or ([None] if project.stated else _NEWEST_FIRST)


def _target(pool: Pool, name: str | None) -> Testable:
    return pool.plan.targets([name])[0] if name else pool.plan.names.current()


def _read(arguments: Namespace, config: Path, project: Project, outcome: _Outcome) -> None:
    unread: list[str] = []
    with steps.workers_for(arguments, project) as pool, keeping_trees():
        target = _target(pool, outcome.name)
        pool.progress.doing("reading your source")
        sources = read_sources(project.root, project.pythonpath, unread)
        found = find_patches(project, sources, Api(target.code()), unread)
        unresolved = unresolved_in(project, sources, found)
    found, outcome.target = without_entries(found, project.catalog.patches), target.id
    _write(arguments, config, project, outcome, [each.entry() for each in found])
    for each in found:
        if why := each.installer.why_not:
            outcome.remarks.append(f"{each.id} has no `install`, as {why}")
        if each.is_unused:
            outcome.remarks.append(f"{each.id}: nothing in the project calls {each.place}")
    outcome.remarks += [f"Not read: {each}" for each in unread]
    if unresolved:
        places = ", ".join(unresolved)
        outcome.remarks.append(f"These may patch a class that only running could name: {places}")
    if not (found or unread or unresolved):
        outcome.remarks.append("Your source has no patch of mlx-lm or mlx that lacks an entry")


def _run(
    arguments: Namespace,
    config: Path,
    install: str,
    candidates: Sequence[str | None],
    outcome: _Outcome,
) -> None:
    """On the first target that takes the installer. Its entries are written at once."""
    project = open_project(config, purposes=[] if "*" in arguments.left_out else ["tests"])
    taken, failures = [each.id for each in project.catalog.patches], []
    for name in candidates:
        with steps.workers_for(arguments, project) as pool:
            require_working(pool, target := _target(pool, name))
            tests = arguments.left_out, arguments.list_tests
            try:
                found = asyncio.run(discover(pool, target, install, taken, *tests))
            except NotInstalled as failure:
                failures.append(str(failure))
                continue
        outcome.name, outcome.target = name, target.id
        keys = ("id", "install", "replaces", "tests", "scenarios")
        tables = [{key: value for key in keys if (value := getattr(e, key))} for e in found.entries]
        _write(arguments, config, project, outcome, tables)
        if found.why_none:
            outcome.remarks.append(f"{install} gave no entry: {found.why_none}")
        elif arguments.list_tests:
            outcome.remarks.append(f"{install} would run: {', '.join(found.test_files) or 'none'}")
        return
    outcome.remarks.append(f"No entry: {failures[0]}")
    outcome.has_failed = True


def _write(
    arguments: Namespace,
    config: Path,
    project: Project,
    outcome: _Outcome,
    tables: list[dict[str, Any]],
) -> None:
    """With no `targets`, a run follows the project's pins."""
    if not tables:
        return
    targets = arguments.targets
    if len(targets) < 2 and outcome.name and (targets or not project.stated):
        newest, before = _NEWEST_FIRST[:2]  # A verdict compares two.
        targets = [before if outcome.name == newest else outcome.name, newest]
    outcome.shown.append(add_entries(config, {"targets": targets} if targets else {}, tables))
    outcome.patches += tables


def _words(outcome: _Outcome, file: str) -> str:
    lines = [*outcome.shown, *(f"{each.rstrip('.')}." for each in outcome.remarks)]
    if outcome.patches:
        lines += [f"Added to {file}, as found on {short(outcome.target)}.", "Next: stopgap run"]
    return "\n".join(lines) + "\n"
