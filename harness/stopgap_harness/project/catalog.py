"""The patches and scenarios that exist, and the ones that a call selects."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import stopgap_scenarios
from mlx_stopgap._core.catalog import PATCHES
from mlx_stopgap._core.names import unknown_name
from stopgap_harness.errors import UsageError
from stopgap_harness.records.catalog import PatchInfo, ScenarioInfo
from stopgap_harness.system.python_files import parse, read

_BUILT_IN = Path(stopgap_scenarios.__file__).parent


@dataclass(frozen=True)
class Catalog:
    patches: tuple[PatchInfo, ...]
    scenarios: tuple[ScenarioInfo, ...]

    def __post_init__(self) -> None:
        counts = Counter(scenario.id for scenario in self.scenarios)
        if twice := [id for id, count in counts.items() if count > 1]:
            raise UsageError(f"two scenarios have the id {twice[0]!r}")

    def select(self, scenario_globs: Sequence[str], patch_ids: Sequence[str]) -> "Catalog":
        """With both given, keep the matching scenarios that the named patches cover."""
        known_patches = [patch.id for patch in self.patches]
        if unknown := [id for id in patch_ids if id not in known_patches]:
            raise self._unknown("patch", unknown[0], known_patches)
        patches = [patch for patch in self.patches if not patch_ids or patch.id in patch_ids]

        ids = {id for glob in scenario_globs or ["*"] for id in self._matching(glob)}
        if patch_ids:
            ids &= {id for patch in patches for id in patch.scenarios}
        if not ids and scenario_globs:
            raise UsageError("the patches given with -p cover none of the scenarios given with -s")
        return Catalog(
            tuple(each for each in patches if ids & set(each.scenarios) or not scenario_globs),
            tuple(scenario for scenario in self.scenarios if scenario.id in ids),
        )

    def own(self) -> "Catalog":
        """A project's patches and scenarios, and those of our scenarios that its patches name."""
        return self.for_patches(tuple(each for each in self.patches if each.is_own))

    def for_patches(self, patches: tuple[PatchInfo, ...]) -> "Catalog":
        """These, with the scenarios that they name and a project's own."""
        named = {id for patch in patches for id in patch.scenarios}
        return Catalog(patches, tuple(s for s in self.scenarios if s.own or s.id in named))

    def named(self, id: str) -> PatchInfo | ScenarioInfo:
        """The patch, if a patch and a scenario share the id."""
        known: dict[str, PatchInfo | ScenarioInfo] = {each.id: each for each in self.scenarios}
        known |= {each.id: each for each in self.patches}
        if id not in known:
            raise UsageError(unknown_name("patch or scenario", id, known))
        return known[id]

    def rest_of(self, patches: Sequence[PatchInfo], done: Collection[str]) -> "Catalog":
        """These patches, with those of their scenarios that are not yet done."""
        ids = {id for patch in patches for id in patch.scenarios if id not in done}
        return Catalog(tuple(patches), tuple(each for each in self.scenarios if each.id in ids))

    def gated_packages(self) -> list[str]:
        """Every package whose version some gate or scenario speaks of."""
        return sorted({p.package for p in self.patches} | {s.package for s in self.scenarios})

    def _matching(self, glob: str) -> list[str]:
        known = [scenario.id for scenario in self.scenarios]
        if matching := [id for id in known if fnmatchcase(id, glob)]:
            return matching
        raise self._unknown("scenario", glob, known)

    def _unknown(self, kind: str, name: str, known: Sequence[str]) -> UsageError:
        if any(patch.id == name for patch in self.patches):
            return UsageError(f"{name!r} is a patch: select it with -p")
        if any(scenario.id == name for scenario in self.scenarios):
            return UsageError(
                f"{name!r} is a scenario, and no patch has that id: select it with -s"
            )
        return UsageError(unknown_name(kind, name, known))


def load_catalog() -> Catalog:
    files = sorted(_BUILT_IN.glob("test_*.py"))
    scenarios = tuple(scenario for file in files for scenario in read_scenarios(file))
    known = [scenario.id for scenario in scenarios]
    for patch in PATCHES.values():
        if unknown := [id for id in patch.scenarios if id not in known]:
            raise UsageError(f"patch {patch.id}: {unknown_name('scenario', unknown[0], known)}")
    patches = tuple(
        PatchInfo(
            p.id,
            p.symptom,
            p.gate,
            p.upstream_status,
            p.upstream_links,
            p.scenarios,
            p.package,
            refuses=p.refuses,
            kind=p.kind,
            needed_by=p.needed_by,
        )
        for p in PATCHES.values()
    )
    return Catalog(patches, scenarios)


def read_scenarios(file: Path) -> Iterator[ScenarioInfo]:
    """Read the `@scenario(...)` marks from the source: importing the file would need mlx."""
    source = read(file)
    try:
        module = parse(source)
    except (MemoryError, RecursionError, SyntaxError, ValueError):
        # Its scenarios still exist. The worker reports each as an error, with the cause.
        for id in re.findall(r"@scenario\(\s*[\"']([^\"']+)", source.decode(errors="replace")):
            yield ScenarioInfo(id, "", None, file.name)
        return
    yield from (_describe(mark, function, file) for mark, function in _marked(module))


def source_of(scenario: ScenarioInfo, root: Path) -> str:
    """Its function, without the marks. `root` is the project's folder."""
    file = (root if scenario.own else _BUILT_IN) / scenario.file
    marked = _marked(parse(source := file.read_bytes()))
    function = next(f for mark, f in marked if ast.literal_eval(mark.args[0]) == scenario.id)
    lines = source.splitlines()[function.lineno - 1 : function.end_lineno]
    return b"\n".join(lines).decode(errors="replace")


def _marked(module: ast.Module) -> Iterator[tuple[ast.Call, ast.FunctionDef]]:
    aliases = [node for node in ast.walk(module) if isinstance(node, ast.alias)]
    names = {"scenario", *(alias.asname for alias in aliases if alias.name == "scenario")}
    for function in ast.walk(module):
        if isinstance(function, ast.FunctionDef):
            for mark in function.decorator_list:
                if isinstance(mark, ast.Call) and ast.unparse(mark.func).split(".")[-1] in names:
                    yield mark, function


def _describe(mark: ast.Call, function: ast.FunctionDef, file: Path) -> ScenarioInfo:
    summary = " ".join((ast.get_docstring(function) or "").partition("\n\n")[0].split())
    try:
        (id,) = map(ast.literal_eval, mark.args)
        if not isinstance(id, str):
            raise TypeError(f"{id!r} is not a string")
        options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in mark.keywords}
        http = any(argument.arg == "server" for argument in function.args.args)
        may_crash = bool(options.get("may_crash"))
        links = tuple(map(str, options.get("links", ())))
        faulty_in, may_fail_in = options.get("faulty_in"), dict(options.get("may_fail_in") or {})
        return ScenarioInfo(
            id, summary, faulty_in, file.name, http, may_crash, links=links, may_fail_in=may_fail_in
        )
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{file}:{mark.lineno}: @scenario takes a literal id, a literal version specifier as "
            f"faulty_in, and such specifiers by device as may_fail_in: {error}"
        ) from error
