"""From a project's source to entries for [tool.stopgap]. Nothing of the project is imported."""

import ast
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, NamedTuple

from stopgap_harness.adoption.calling import Installer, entry_point, installer_of, is_an_installer
from stopgap_harness.adoption.patches import id_from, part_of
from stopgap_harness.adoption.sites import Site, find_sites, lines_that_may_patch
from stopgap_harness.audit.api import Api
from stopgap_harness.project.config import Project
from stopgap_harness.project.sources import Source, Uses
from stopgap_harness.records.catalog import ANY_MODEL, PatchInfo
from stopgap_harness.system.python_files import Function

_SAYS_NOTHING = {"", "all", "compat", "fix", "fixes", "hooks", "lm", "mlx", "monkey", "patches"}
_SAYS_NOTHING |= {"generate", "load", "model", "server", "tokenizer", "utils"}


class Span(NamedTuple):
    file: str
    first: int
    last: int

    def holds(self, file: str, line: int) -> bool:
        return file == self.file and self.first <= line <= self.last


@dataclass
class Found:
    id: str
    place: str
    replaces: list[str]
    installer: Installer
    is_unused: bool
    line: str  # The first that patches, as file:line.
    spans: list[Span]  # Its installer, and the functions that it puts in place.

    def entry(self) -> dict[str, Any]:
        """As [[tool.stopgap.patch]] has it."""
        how, unused = self.installer, " Nothing in the project calls it." * self.is_unused
        table: dict[str, Any] = {
            "id": self.id,
            "install": how.install,
            "takes": how.takes,
            "arguments": how.arguments,
        }
        symptom = f"In {self.place}.{unused}" if unused or not how.install else None
        table |= {"replaces": self.replaces, "symptom": symptom}
        return {key: value for key, value in table.items() if value}


def find_patches(
    project: Project, sources: Sequence[Source], api: Api, unread: list[str]
) -> list[Found]:
    groups: dict[tuple[Source, Function | None, str], list[Site]] = defaultdict(list)
    for site in find_sites(sources, api, unread):
        function = site.function and entry_point(site.function, site.source)
        groups[site.source, function, _part(site)].append(site)
    found, uses = [], Uses(sources if groups else ())
    for (source, function, part), sites in groups.items():
        installer, names = installer_of(function, source, uses), [each.name for each in sites]
        file = os.path.relpath(source.file, project.root)
        place = file + (f":{function.name}" if function else "")
        # With an installer, a run sees which model it changes.
        is_known = installer.install or len(set(names)) > 1
        replaces = [name for name in dict.fromkeys(names) if name != ANY_MODEL or not is_known]
        is_unused = function is not None and _is_unused(function, source, uses)
        id, line = _id(source, function, part, sites[0]), f"{file}:{sites[0].line}"
        nodes = [node for each in sites for node in each.nodes]
        nodes += [function] if function and is_an_installer(function) else []
        spans = [Span(file, node.lineno, node.end_lineno or node.lineno) for node in nodes]
        found.append(Found(id, place, replaces, installer, is_unused, line, spans))
    return found


def without_entries(found: list[Found], known: Sequence[PatchInfo]) -> list[Found]:
    """Each gets an id that is still free."""
    new, taken = _lacking(found, [each for each in known if each.is_own]), {e.id for e in known}
    numbers = defaultdict[str, Iterator[int]](lambda: count(2))
    for each in new:
        stem = id_from(re.sub(r"(/__init__)?\.py.*", "", each.place).rpartition("/")[2])
        at_its_line = f"{each.id}-line-{each.line.rpartition(':')[2]}"
        numbered = (f"{each.id}-{number}" for number in numbers[each.id])
        in_its_file = each.id if stem == each.id else f"{stem}-{each.id}"
        choices = chain([each.id, in_its_file, at_its_line], numbered)
        each.id = next(id for id in choices if id not in taken)
        taken.add(each.id)
    return new


def _is_unused(function: Function, source: Source, uses: Uses) -> bool:
    is_plain = source.functions.get(function.name) is function and not function.decorator_list
    return is_plain and not any(uses.of(function.name, source))


def _part(site: Site) -> str:
    """A module that is put in place is a patch. Otherwise all that one function sets is one."""
    if ":" not in site.name and site.name != ANY_MODEL:
        return site.name.removeprefix("mlx_lm.").removeprefix("models.")
    return "" if site.function else part_of(site.name.replace(":", "."), site.is_new)


def _id(source: Source, function: Function | None, part: str, site: Site) -> str:
    """The first of these that tells its owner which patch is meant."""
    classes = (each for each in source.tree.body if isinstance(each, ast.ClassDef))
    owner = next((each.name for each in classes if function in each.body), "")
    installer = function.name if function and is_an_installer(function) else ""
    replaced = "" if site.name == ANY_MODEL else part_of(site.name.replace(":", "."), False)
    stem, doing = source.module.rpartition(".")[2], function.name if function else ""
    ids = map(id_from, (part, installer, replaced, f"{owner}_{doing}" * bool(owner)))
    telling = (id for id in ids if {*id.split("-")} - _SAYS_NOTHING)
    return next(telling, None) or id_from(f"{stem}_{doing}") or "my-patch"


def _lacking(found: list[Found], known: Sequence[PatchInfo]) -> list[Found]:
    """Several places may replace one name, so each mention in an entry stands for one place."""
    mentions = Counter(name for patch in known for name in patch.replaces)
    by_installer = defaultdict[str | None, list[PatchInfo]](list)
    for patch in (each for each in known if each.install):
        by_installer[patch.install].append(patch)

    def has_entry(each: Found) -> bool:
        same = by_installer[each.installer.install]
        return any(
            not (p.replaces and each.replaces) or {*p.replaces} & {*each.replaces} for p in same
        )

    mentions.subtract(name for each in filter(has_entry, found) for name in each.replaces)
    new = []
    for each in (each for each in found if not has_entry(each)):
        if each.replaces and all(mentions[name] > 0 for name in each.replaces):
            mentions.subtract(each.replaces)
        else:
            new.append(each)
    return new


def unresolved_in(project: Project, sources: Sequence[Source], found: Sequence[Found]) -> list[str]:
    """The lines that put code into a class or a module which only running could name."""
    spans = [span for each in found for span in each.spans]
    files = ((source, os.path.relpath(source.file, project.root)) for source in sources)
    return [
        f"{file}:{line}"
        for source, file in files
        for line in lines_that_may_patch(source)
        if not any(span.holds(file, line) for span in spans)
    ]
