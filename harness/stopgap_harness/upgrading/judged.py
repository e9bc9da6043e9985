"""Which patches an upgrade judges."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from stopgap_harness.adoption.reading import (
    Found,
    Span,
    find_patches,
    unresolved_in,
    without_entries,
)
from stopgap_harness.audit.api import Api
from stopgap_harness.compare.subjects import Subject, every_architecture
from stopgap_harness.dependencies.statements import OURS
from stopgap_harness.project.config import Project
from stopgap_harness.project.sources import Source, read_sources
from stopgap_harness.project.table import Table
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.running.options import Options
from stopgap_harness.running.plan import Plan
from stopgap_harness.system.python_files import keeping_trees
from stopgap_harness.targets.environments import Testable


@dataclass
class Reading:
    """What a project's source says of its patches."""

    sources: list[Source] = field(default_factory=list)
    found: list[Found] = field(default_factory=list)  # With an entry or without.
    unresolved: list[str] = field(default_factory=list)  # Lines that may be patches.

    @classmethod
    def of(cls, project: Project, old: Testable) -> "Reading":
        reading = cls()
        if project.stated:
            with keeping_trees():
                reading.sources = read_sources(project.root, project.pythonpath, [])
                reading.found = find_patches(project, reading.sources, Api(old.code()), [])
                reading.unresolved = unresolved_in(project, reading.sources, reading.found)
        return reading

    def spans_of(self, patches: Collection[PatchInfo]) -> list[Span]:
        names = {name for patch in patches for name in patch.replaces}
        within = (each for each in self.found if each.replaces and {*each.replaces} <= names)
        return [span for each in within for span in each.spans]

    def unused(self, patches: Collection[PatchInfo]) -> list[PatchInfo]:
        """Those whose installer nothing in the project calls, or offers to its users."""
        offered = {name for each in self.sources for name in each.exported}
        wanted = (e for e in self.found if not e.is_unused or e.place.partition(":")[2] in offered)
        used = {name for each in wanted for name in each.replaces}
        unused = {name for each in self.found for name in each.replaces} - used
        return [each for each in patches if each.replaces and {*each.replaces} <= unused]

    def add_to(self, project: Project) -> Project:
        """The patches that have no entry."""
        new = without_entries(self.found, project.catalog.patches)
        project = project.with_patches(Table(project.root, e.place, e.entry()) for e in new)
        lines = {each.id: each.line for each in new}
        return with_patches(
            project,
            [
                replace(each, place=lines[each.id], is_guessed=True) if each.id in lines else each
                for each in project.catalog.patches
            ],
        )

    def architectures(self, code: Path, apart_from: Collection[Subject]) -> list[Subject]:
        """Those that it imports or patches."""
        names = [name for each in self.found for name in each.replaces]
        naming = (each for each in self.sources if b"mlx_lm" in each.content)
        names += [name for each in naming for name in each.imported.values()]
        used = {found[1] for name in names if (found := re.match(r"mlx_lm\.models\.(\w+)", name))}
        used -= {each.name for each in apart_from}
        return [each for each in every_architecture([code]) if each.name in used]

    def uses_ours(self, project: Project) -> bool:
        is_required = project.stated and any(e.role == "needs" for e in project.stated.on(OURS))
        return bool(is_required) or any(b"mlx_stopgap" in each.content for each in self.sources)


def with_patches(project: Project, patches: Collection[PatchInfo]) -> Project:
    return replace(project, catalog=replace(project.catalog, patches=tuple(patches)))


def plan_for(
    plan: Plan, project: Project, options: Options, with_ours: bool, with_all: bool
) -> Plan:
    """In a project, our scenarios run only for the patches that are judged."""
    is_plain = bool(project.stated) and not (with_all or options.scenarios or options.patches)
    judged = Plan.of(replace(options, only_own=is_plain and not with_ours), project)
    chosen = judged.selection
    selection = chosen.for_patches(chosen.patches) if is_plain else chosen
    return replace(judged, names=plan.names, weights=plan.weights, selection=selection)
