"""`[tool.stopgap]` in a pyproject.toml."""

import fnmatch
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier
from packaging.utils import canonicalize_name
from packaging.version import Version

from mlx_stopgap._core.names import unknown_name
from stopgap_harness.errors import UsageError
from stopgap_harness.files import typed_path
from stopgap_harness.project.catalog import Catalog, load_catalog, read_scenarios
from stopgap_harness.project.installers import trouble_with
from stopgap_harness.project.table import Table
from stopgap_harness.records.runs import PatchInfo, ScenarioInfo, split_gate
from stopgap_harness.system.python_files import python_files
from stopgap_harness.targets import locks
from stopgap_harness.targets.names import is_git
from stopgap_harness.targets.releases import PINNED, looks_like_release, unknown_release
from stopgap_harness.targets.servers import is_url

ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")

_KEYS = ("targets", "pythonpath", "scenarios", "requirements", "patch")
_PATCH_KEYS = ("id", "install", "affects", "scenarios", "feature", "symptom", "refuses")


@dataclass(frozen=True)
class Project:
    root: Path
    catalog: Catalog  # The built-in patches and scenarios, and its own.
    targets: tuple[str, ...] = ()
    pythonpath: tuple[Path, ...] = ()
    requirements: tuple[str, ...] = ()


def find_config(given: Path | None) -> Path | None:
    """The nearest pyproject.toml, here or above."""
    if given is None:
        files = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
        return next((file for file in files if file.is_file()), None)
    file = given / "pyproject.toml" if given.is_dir() else given
    if not file.is_file():
        raise UsageError(f"there is no file {file}")
    return file.resolve()


def load_project(given: Path | None = None) -> Project:
    file, catalog = find_config(given), load_catalog()
    if file is None or (values := read_settings(file)) is None:
        if given:
            raise UsageError(f"{file} has no [tool.stopgap]")
        return Project(Path.cwd(), catalog)
    table = Table(file, "tool.stopgap", values)
    table.check_keys(_KEYS)
    project = Project(
        root=file.parent,
        catalog=_with_scenarios(catalog, table),
        targets=tuple(_target(table, name) for name in table.texts("targets")),
        pythonpath=_pythonpath(table),
        requirements=tuple(_requirement(table, each) for each in table.texts("requirements")),
    )
    entries = values.get("patch", [])
    for number, entry in enumerate(entries if isinstance(entries, list) else [entries], start=1):
        patch = _patch(Table(file, f"tool.stopgap.patch[{number}]", entry), project)
        patches = (*project.catalog.patches, patch)
        project = replace(project, catalog=replace(project.catalog, patches=patches))
    return project


def read_settings(file: Path) -> Any:
    try:
        text = file.read_text("utf-8-sig")
        document = tomllib.loads(text)
    except UnicodeDecodeError:
        raise UsageError(f"{file}: save it as UTF-8, which TOML requires") from None
    except tomllib.TOMLDecodeError as error:
        bare = re.search(r"(targets|affects)\s*=[^\n#]*?(?<![\w.\"'<>=!])(\d+\.\d+\.\d+)", text)
        hint = (
            f". In {bare[1]}, put {bare[2]} in quotes: a version is no TOML number" if bare else ""
        )
        raise UsageError(f"{file}: {error}{hint}") from None
    for name in _table_names(document):
        if name != ("tool", "stopgap") and _is_meant_for_us(name):
            written = ".".join(f'"{part}"' if "." in part else part for part in name)
            raise UsageError(f"{file}: {written}: the table is called tool.stopgap")
    tools = document.get("tool")
    return tools.get("stopgap") if isinstance(tools, dict) else None


def _table_names(document: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    """Of the tables at the top, and of those in whatever looks like `tool`."""
    for outer, table in document.items():
        if isinstance(table, dict):
            yield (outer,)
            if get_close_matches(outer.lower(), ["tool"], cutoff=0.7):
                yield from ((outer, inner) for inner in table)


def _is_meant_for_us(name: tuple[str, ...]) -> bool:
    last = re.sub(r"[^a-z]", "", name[-1].lower().removeprefix("tool.")).removeprefix("mlx")
    return bool(get_close_matches(last, ["stopgap"], cutoff=0.85))


def _target(table: Table, name: str) -> str:
    if name == "latest" or looks_like_release(name) or is_git(name) or is_url(name):
        return name
    if name and (path := table.file.parent / typed_path(name)).exists():
        return str(path)
    raise table.wrong("targets", str(unknown_release(name, "is neither a release nor a path")))


def _pythonpath(table: Table) -> tuple[Path, ...]:
    root = table.file.parent
    usual = [folder for folder in (root / "src", root) if folder.is_dir()]
    folders = _paths(table, "pythonpath") or usual
    for shadow in (folder / name for folder in folders for name in ("mlx_lm", "mlx")):
        if (shadow / "__init__.py").exists():
            raise table.wrong("pythonpath", f"{shadow} would hide the target's own {shadow.name}")
    return tuple(folders)


def _paths(table: Table, key: str) -> list[Path]:
    paths = [table.file.parent / typed_path(name) for name in table.texts(key)]
    for path in paths:
        if not path.exists():
            missing = next(each for each in (path, *path.parents) if each.parent.is_dir())
            siblings = [each.name for each in missing.parent.iterdir()] or ["."]
            raise table.wrong(key, unknown_name("path", missing.name, siblings))
    return paths


def _requirement(table: Table, text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise table.wrong("requirements", f"{text!r} is not like pydantic>=2") from None
    if requirement.url or canonicalize_name(requirement.name) == "mlx-lm":
        raise table.wrong("requirements", "neither a URL nor mlx-lm can be named: see targets")
    return str(requirement)


def _with_scenarios(catalog: Catalog, table: Table) -> Catalog:
    own: dict[Path, list[ScenarioInfo]] = {}
    for path in _paths(table, "scenarios"):
        for file in filter(Path.is_file, python_files(path, [])):
            root = table.file.parent
            name = str(file.relative_to(root) if file.is_relative_to(root) else file)
            own[file.resolve()] = [replace(s, file=name, own=True) for s in read_scenarios(file)]
    try:
        return replace(catalog, scenarios=sum(map(tuple, own.values()), catalog.scenarios))
    except UsageError as error:
        raise table.wrong("scenarios", str(error)) from None


def _patch(table: Table, project: Project) -> PatchInfo:
    table.check_keys(_PATCH_KEYS, required=("id", "install"))
    id, install, is_feature = table.text("id"), table.text("install"), table.flag("feature")
    if not ID.fullmatch(id):
        nearest = "-".join(ID.findall(id)) or "my-patch"
        raise table.wrong("id", f"{id!r} may hold letters, digits and hyphens, as in {nearest!r}")
    if any(patch.id == id for patch in project.catalog.patches):
        raise table.wrong("id", f"there is already a patch {id!r}: try 'my-{id}'")
    if trouble := trouble_with(install, project.pythonpath, bool(project.requirements)):
        raise table.wrong("install", trouble)
    package, affects = _gate(table)
    locked = re.findall(r"^[\w.-]+", locks.nearest_lock(max(PINNED, key=Version)), re.MULTILINE)
    packages = [*locked, *(canonicalize_name(Requirement(r).name) for r in project.requirements)]
    if package not in packages:
        raise table.wrong("affects", unknown_name("package", package, packages))
    scenarios = _scenario_ids(table, project.catalog, is_feature)
    symptom = table.text("symptom") or f"Installed by {install}."
    refuses = tuple(table.texts("refuses"))
    return PatchInfo(
        id, symptom, affects, "unknown", (), scenarios, package, install, is_feature, refuses
    )


def _gate(table: Table) -> tuple[str, str]:
    if len(gates := table.texts("affects")) > 1:
        raise table.wrong("affects", "give one specifier, and leave releases out with !=")
    gate = "".join(gates)
    try:
        package, specifier = split_gate(gate)
        if gate and not specifier:
            raise InvalidSpecifier(gate)
    except InvalidSpecifier:
        clauses = re.findall(r"([<>=!~]*)\s*v?(\d[\d.]*\d)", gate)
        signs = {"": "==", "=": "==", "=>": ">=", "=<": "<=", "<<": "<", ">>": ">", "~": "~="}
        nearest = ",".join(signs.get(sign, sign) + version for sign, version in clauses)
        example = nearest or ">=0.31.2,<0.32"
        raise table.wrong("affects", f"{gate!r} is no version specifier: try {example!r}") from None
    return package, ",".join(sorted(map(str, specifier), reverse=True))


def _scenario_ids(table: Table, catalog: Catalog, is_feature: bool) -> tuple[str, ...]:
    # A feature has no fault to show, and could harm anything.
    globs = table.texts("scenarios") or (["*"] if is_feature else [])
    if not globs:
        raise table.wrong("scenarios", "name those that justify the patch, or set feature = true")
    known = [scenario.id for scenario in catalog.scenarios]
    for glob in globs:
        if not fnmatch.filter(known, glob):
            raise table.wrong("scenarios", unknown_name("scenario", glob, known))
    return tuple(dict.fromkeys(id for glob in globs for id in fnmatch.filter(known, glob)))
