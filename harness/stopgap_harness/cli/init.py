"""Find your patches and their tests, and write their entries."""

import asyncio
import os
import re
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from stopgap_harness.adoption.discovery import current_releases, discover
from stopgap_harness.adoption.patches import Entry, NotInstalled
from stopgap_harness.cli import options, output, steps
from stopgap_harness.errors import Exit, NoAnswer, UsageError
from stopgap_harness.project import requirements
from stopgap_harness.project.config import Project, open_project
from stopgap_harness.project.installers import trouble_with
from stopgap_harness.system.text import printable
from stopgap_harness.targets.releases import PINNED


def add_options(parser: ArgumentParser) -> None:
    text = "module:function to call, or a module that patches when imported"
    parser.add_argument("installers", metavar="INSTALLER", nargs="+", help=text)
    text = "the mlx-lm that your project runs on today (default: by its pins)"
    options.add_list(parser, ["-t", "--target"], "targets", "TARGET", text)
    options.add_target_options(parser)


def main(arguments: Namespace) -> Exit:
    from stopgap_harness.project.editing import add_entries  # Late: only this needs tomlkit.

    config, project = open_project(arguments.config)
    for install in arguments.installers:
        if trouble := trouble_with(install, project.pythonpath, may_be_installed=True):
            raise UsageError(trouble)
    target, settings, entries = _discover(arguments, project)
    tables = [_table(entry) for entry in entries]
    settings["targets"] = arguments.targets or [target]
    if len(settings["targets"]) == 1 and target != (newest := max(PINNED, key=Version)):
        settings["targets"].append(newest)
    shown = add_entries(config, settings, tables) if entries else ""
    text = _words(entries, shown, os.path.relpath(config), target)
    output.answer(
        arguments, printable(text), {"file": str(config), "target": target, "patches": tables}
    )
    return Exit.AS_DECLARED


def _discover(arguments: Namespace, project: Project) -> tuple[str, dict[str, Any], list[Entry]]:
    """On the first target that takes the installers. Its dependencies are added only if need be."""
    candidates = arguments.targets or project.targets or current_releases(project.root)
    settings: dict[str, Any] = {}
    failures = []
    for name in candidates:
        while True:
            with steps.workers_for(arguments, project) as pool:
                (target,) = pool.plan.targets([name])
                if unbuilt := pool.prepare([target]):
                    raise NoAnswer(f"{target.id}: {unbuilt[target.id]}")
                try:
                    return name, settings, asyncio.run(discover(pool, target, arguments.installers))
                except NotInstalled as failure:
                    failures.append(failure)
            if not (more := _more_requirements(project, str(failures[-1]), settings)):
                break
            failures.pop()
            project = replace(project, requirements=(*more, *project.requirements))
    raise UsageError(str(failures[0]))


def _more_requirements(project: Project, failure: str, settings: dict[str, Any]) -> list[str]:
    """For an installer that lacks a module. What is returned is noted in `settings` too."""
    if not (missing := re.search(r"No module named '(\w+).*`requirements`", failure)):
        return []
    name = canonicalize_name(missing[1])
    if name in requirements.from_urls(project.root) and name not in project.requirements:
        settings.setdefault("requirements", []).append(name)  # The index's, in the URL's place.
        return [name]
    listed = requirements.from_dependencies(project.root)
    if more := [each for each in listed if each not in project.requirements]:
        settings["project_requirements"] = True
    return more


def _table(entry: Entry) -> dict[str, Any]:
    lists = {"replaces": entry.replaces, "tests": entry.tests, "scenarios": entry.scenarios}
    return {"id": entry.id, "install": entry.install} | {k: v for k, v in lists.items() if v}


def _words(entries: list[Entry], shown: str, file: str, target: str) -> str:
    if not entries:
        return f"On {target}, this changes nothing in mlx-lm that {file} lacks an entry for.\n"
    lines = [shown.strip(), "", f"Added to {file}, as found on {target}."]
    if bare := [entry.id for entry in entries if not (entry.tests or entry.scenarios)]:
        lines.append(f"No test or scenario was found for {', '.join(bare)}: name one in its entry.")
    if ready := [f"-p {entry.id}" for entry in entries if entry.id not in bare]:
        lines.append(f"Next: stopgap run {' '.join(ready)}")
    return "\n".join(lines) + "\n"
