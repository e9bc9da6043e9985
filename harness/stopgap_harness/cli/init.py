"""Find your patches, and write their entries."""

import asyncio
import os
import re
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stopgap_harness.adoption import settings
from stopgap_harness.adoption.discovery import Discovery, discover
from stopgap_harness.adoption.patches import NotInstalled
from stopgap_harness.adoption.reading import Found, find_patches
from stopgap_harness.audit.api import Api
from stopgap_harness.cli import options, output, steps, values
from stopgap_harness.errors import Exit, UsageError
from stopgap_harness.project import requirements
from stopgap_harness.project.config import Project, config_to_edit, open_project
from stopgap_harness.project.editing import add_entries, one_at_a_time
from stopgap_harness.project.installers import trouble_with
from stopgap_harness.project.pins import pin_in
from stopgap_harness.project.sources import imported_later, imported_packages, read_sources
from stopgap_harness.running.plan import TIMEOUT
from stopgap_harness.running.readiness import require_working
from stopgap_harness.system.python_files import keeping_trees
from stopgap_harness.system.text import printable
from stopgap_harness.targets.names import is_git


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
    target: str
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
    candidates = arguments.targets or project.targets or settings.current_releases(project.root)
    outcome = _Outcome(candidates[0])
    if not arguments.installers:
        _read(arguments, config, project, outcome)
    for install in dict.fromkeys(arguments.installers):
        # Once an entry is written, so is its target.
        names = [outcome.target] if outcome.patches else [*candidates]
        _run(arguments, config, install, names, outcome)
    if outcome.has_failed and not outcome.patches:
        raise UsageError("; ".join(outcome.remarks))
    facts = {"file": str(config), "target": outcome.target, "patches": outcome.patches}
    text = _words(outcome, os.path.relpath(config))
    output.answer(arguments, printable(text), facts | {"remarks": outcome.remarks})
    return Exit.NO_ANSWER if outcome.has_failed else Exit.AS_DECLARED


def _read(arguments: Namespace, config: Path, project: Project, outcome: _Outcome) -> None:
    unread: list[str] = []
    with steps.workers_for(arguments, project) as pool, keeping_trees():
        (target,) = pool.plan.targets([outcome.target])
        pool.progress.doing("reading your source")
        sources = read_sources(project.root, project.pythonpath, unread)
        found = find_patches(project, sources, Api(target.code()), unread)
    modules = {(each.installer.install or "").partition(":")[0] for each in found}
    later = imported_packages(imported_later(modules, sources), sources)
    needs = settings.for_imports(project.root, imported_packages(modules, sources), later)
    _write(arguments, config, outcome, needs, [*map(_table, found)])
    for each in found:
        if why := each.installer.why_not:
            outcome.remarks.append(f"{each.id} has no `install`, as {why}")
        if each.is_unused:
            outcome.remarks.append(f"{each.id}: nothing in the project calls {each.place}")
    outcome.remarks += [f"Not read: {each}" for each in unread]
    if not (found or unread):
        outcome.remarks.append("Your source has no patch of mlx-lm or mlx that lacks an entry")
    if is_git(pin := pin_in(project.root) or "") and not (arguments.targets or project.targets):
        outcome.remarks.append(f"{outcome.target} stands in for your pin. To use that: -t {pin}")


def _table(found: Found) -> dict[str, Any]:
    how, unused = found.installer, " Nothing in the project calls it." * found.is_unused
    table = {"id": found.id, "install": how.install, "takes": how.takes, "arguments": how.arguments}
    symptom = f"In {found.place}.{unused}" if unused or not how.install else None
    return table | {"replaces": found.replaces, "symptom": symptom}


def _run(
    arguments: Namespace, config: Path, install: str, candidates: list[str], outcome: _Outcome
) -> None:
    """On the first target that takes the installer. Its entries are written at once."""
    project = open_project(config)
    failures = []
    for name in candidates:
        try:
            found, needs = _discover(arguments, project, name, install)
        except NotInstalled as failure:
            failures.append(str(failure))
            continue
        outcome.target = name
        keys = ("id", "install", "replaces", "tests", "scenarios")
        tables = [{key: getattr(entry, key) for key in keys} for entry in found.entries]
        _write(arguments, config, outcome, needs, tables)
        if found.why_none:
            outcome.remarks.append(f"{install} gave no entry: {found.why_none}")
        elif arguments.list_tests:
            outcome.remarks.append(f"{install} would run: {', '.join(found.test_files) or 'none'}")
        return
    outcome.remarks.append(f"No entry: {failures[0]}")
    outcome.has_failed = True


def _discover(
    arguments: Namespace, project: Project, name: str, install: str
) -> tuple[Discovery, dict[str, Any]]:
    """The project's dependencies are added only if need be. Returns the settings for that too."""
    needs: dict[str, Any] = {}
    taken = [each.id for each in project.catalog.patches]
    if not project.target_requirements:
        own_mlx = settings.own_mlx(project.root, name)
        by_target = {f"=={release}": tuple(each) for release, each in own_mlx.items()}
        project = replace(project, target_requirements=by_target)
    while True:
        with steps.workers_for(arguments, project) as pool:
            (target,) = pool.plan.targets([name])
            require_working(pool, target)
            tests = arguments.left_out, arguments.list_tests
            try:
                return asyncio.run(discover(pool, target, install, taken, *tests)), needs
            except NotInstalled as failure:
                if not (more := _more_requirements(project, str(failure), needs)):
                    raise
        project = replace(project, requirements=(*more, *project.requirements))


def _more_requirements(project: Project, failure: str, needs: dict[str, Any]) -> list[str]:
    """For an installer that lacks a module. What is returned is noted in `needs` too."""
    missing = re.findall(r"No module named '(\w+).*`requirements`", failure)
    wanted = settings.for_imports(project.root, missing)
    if named := wanted.get("requirements", []):
        wanted["requirements"] = [*needs.get("requirements", []), *named]
    elif wanted:
        named = requirements.from_dependencies(project.root)
    if more := [each for each in named if each not in project.requirements]:
        needs |= wanted
    return more


def _write(
    arguments: Namespace,
    config: Path,
    outcome: _Outcome,
    needs: dict[str, Any],
    tables: list[dict[str, Any]],
) -> None:
    if not tables:
        return
    tables = [{key: value for key, value in table.items() if value} for table in tables]
    named = arguments.targets if len(arguments.targets) > 1 else None
    written = {"targets": named or settings.targets_from(outcome.target)} | needs
    if own_mlx := settings.own_mlx(config.parent, outcome.target):
        written["target_requirements"] = own_mlx
    outcome.shown.append(add_entries(config, written, tables))
    outcome.patches += tables


def _words(outcome: _Outcome, file: str) -> str:
    lines = [*outcome.shown, *(f"{each.rstrip('.')}." for each in outcome.remarks)]
    if outcome.patches:
        lines += [f"Added to {file}, as found on {outcome.target}.", "Next: stopgap run"]
    return "\n".join(lines) + "\n"
