"""Which patches an upgrade judges."""

from dataclasses import replace

from stopgap_harness.adoption.reading import find_patches
from stopgap_harness.audit.api import Api
from stopgap_harness.dependencies.statements import OURS
from stopgap_harness.project.catalog import Catalog
from stopgap_harness.project.sources import read_sources
from stopgap_harness.project.table import Table
from stopgap_harness.running.options import Options
from stopgap_harness.running.plan import Plan
from stopgap_harness.system.python_files import keeping_trees
from stopgap_harness.targets.environments import Testable


def plan_for(plan: Plan, options: Options, old: Testable, with_all: bool) -> Plan:
    """In a project, its own, with or without an entry, and ours if it uses them."""
    project = plan.project
    if project.stated is None:
        return replace(Plan.of(options, project), names=plan.names)
    with keeping_trees():
        sources = read_sources(project.root, project.pythonpath, [])
        found = find_patches(project, sources, Api(old.code()), [])
    uses_ours = any(
        each.name == OURS and each.role == "needs" for each in project.stated.statements
    )
    uses_ours |= any(b"mlx_stopgap" in each.content for each in sources)
    project = project.with_patches(Table(project.root, each.place, each.entry()) for each in found)
    lines = {each.id: each.line for each in found}
    patches = tuple(replace(each, place=lines.get(each.id)) for each in project.catalog.patches)
    project = replace(project, catalog=replace(project.catalog, patches=patches))
    is_plain = not (with_all or options.scenarios or options.patches)
    judged = replace(
        Plan.of(replace(options, only_own=is_plain and not uses_ours), project), names=plan.names
    )
    return replace(judged, selection=_of_patches(judged.selection)) if is_plain else judged


def _of_patches(selection: Catalog) -> Catalog:
    named = {id for patch in selection.patches for id in patch.scenarios}
    scenarios = tuple(each for each in selection.scenarios if each.own or each.id in named)
    return replace(selection, scenarios=scenarios)
