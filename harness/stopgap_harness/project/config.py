"""`[tool.stopgap]` in a pyproject.toml."""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache, cached_property
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mlx_stopgap._core.names import unknown_name
from stopgap_harness import limits
from stopgap_harness.dependencies.names import ProjectNames
from stopgap_harness.dependencies.pythons import python_for
from stopgap_harness.dependencies.reading import may_bring_mlx_lm, read_project
from stopgap_harness.dependencies.resolving import Resolver
from stopgap_harness.dependencies.statements import Purpose, Stated
from stopgap_harness.errors import UsageError
from stopgap_harness.files import typed_path
from stopgap_harness.project import requirements
from stopgap_harness.project.annotations import class_taken_by
from stopgap_harness.project.catalog import Catalog, load_catalog, read_scenarios
from stopgap_harness.project.entries import ID, KEYS, read_patch, read_tests
from stopgap_harness.project.sources import read_sources
from stopgap_harness.project.table import Table
from stopgap_harness.records.catalog import ScenarioInfo
from stopgap_harness.system import newer_syntax
from stopgap_harness.system.python_files import python_files
from stopgap_harness.targets.names import Names, is_git
from stopgap_harness.targets.releases import looks_like_release, unknown_release
from stopgap_harness.targets.servers import is_url
from stopgap_harness.targets.sources import is_mlx_lm

__all__ = ["ID", "Project", "find_config", "load_project", "open_project", "read_settings"]

_KEYS = (
    "targets pythonpath scenarios tests requirements project_requirements target_requirements patch"
    " accept models serve"
)


@dataclass(frozen=True)
class Project:
    root: Path
    catalog: Catalog  # The built-in patches and scenarios, and its own.
    targets: tuple[str, ...] = ()
    pythonpath: tuple[Path, ...] = ()
    requirements: tuple[str, ...] = ()
    # By a specifier of mlx-lm's versions, further requirements for such targets.
    target_requirements: dict[str, tuple[str, ...]] = field(default_factory=dict)
    tests: tuple[str, ...] = ()  # Those that an upgrade must leave passing.
    accept: tuple[str, ...] = ()  # The audit's findings that someone has looked at.
    models: tuple[str, ...] = ()  # Ids, folders or model types, for `compare`.
    serve: tuple[tuple[str, ...], ...] = ()  # The commands that start its server, as words.
    stated: Stated | None = None  # Its requirements, if they may bring in mlx-lm.
    installs_anything: bool = False  # By `project_requirements`, an installer may be in those.

    def names(
        self, repo: str | None, extra: Sequence[str] = (), served: str | None = None
    ) -> Names:
        """What the names of targets mean here."""
        given = repo, extra, served, self.requirements, self.target_requirements
        if self.stated is None:
            return Names(*given)
        return ProjectNames(*given, resolver=Resolver(self.stated))

    def with_patches(self, tables: Iterable[Table]) -> "Project":
        added = [*self.requirements, *chain(*self.target_requirements.values())]
        required: list[str] = [canonicalize_name(Requirement(each).name) for each in added]
        required += [each.name for each in self.stated.statements] if self.stated else []
        patches = {each.id: each for each in self.catalog.patches}
        for table in tables:
            table.check_keys(KEYS, required=("id",))
            module = canonicalize_name(re.split("[.:]", table.text("install"))[0])
            may_be_installed = bool(added) or self.installs_anything or module in required
            patch = read_patch(
                table, self.catalog, patches, self.pythonpath, required, may_be_installed
            )
            patches[patch.id] = patch
        return replace(self, catalog=replace(self.catalog, patches=tuple(patches.values())))

    @property
    def scripts(self) -> dict[str, str]:
        """Its commands, each with the `module:function` that it calls."""
        packages = self.stated.own.values() if self.stated else ()
        return {name: entry for each in packages for name, entry in each.scripts.items()}

    @cached_property
    def classes_wanted(self) -> dict[str, str]:
        """By patch, the class that its installer asks for, where that is none of mlx-lm's."""
        taking = [each for each in self.catalog.patches if each.takes and each.install]
        sources = (
            {s.module: s for s in read_sources(self.root, self.pythonpath, [])} if taking else {}
        )
        wanted = {p.id: class_taken_by(str(p.install), sources) for p in taking}
        return {id: name for id, name in wanted.items() if name}


def find_config(given: Path | None) -> Path | None:
    """The nearest pyproject.toml, here or above."""
    if given is None:
        files = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
        return next((file for file in files if file.is_file()), None)
    file = given / "pyproject.toml" if given.is_dir() else given
    if not file.is_file():
        raise UsageError(f"there is no file {file}")
    return file.resolve()


def load_project(
    given: Path | None = None, is_assumed: bool = False, purposes: Collection[Purpose] = ()
) -> Project:
    """With `is_assumed`, any requirements at all count as ones that may bring in mlx-lm."""
    file = find_config(given)
    if file and read_settings(file) is not None:
        return open_project(file, is_assumed, purposes)
    nearer = [Path.cwd(), *Path.cwd().parents] if file else [Path.cwd()]
    nearer = [*takewhile(lambda folder: not file or folder != file.parent, nearer)]
    for folder in [*([] if given else nearer), *([file.parent] if file else [])]:
        if (project := open_project(folder / "pyproject.toml", is_assumed, purposes)).stated:
            return project
    if given:
        raise UsageError(f"{file} has no [tool.stopgap], and does not require mlx-lm")
    return Project(Path.cwd(), load_catalog())


def open_project(
    file: Path, is_assumed: bool = False, purposes: Collection[Purpose] = ()
) -> Project:
    """The file need not exist, nor have [tool.stopgap]."""
    values = read_settings(file) if file.exists() else None
    table = Table(file, "tool.stopgap", {} if values is None else values)
    table.check_keys(_KEYS.split())
    entries = table.values.get("patch", [])
    tables = [
        Table(file, f"tool.stopgap.patch[{number}]", entry)
        for number, entry in enumerate(entries if isinstance(entries, list) else [entries], start=1)
    ]
    if any(isinstance(t.values, dict) and "tests" in t.values for t in (table, *tables)):
        purposes = [*purposes, "tests"]
    if table.texts("serve"):
        purposes = [*purposes, "server"]
    is_asked_for = table.flag("project_requirements")
    stated = stated_in(file.parent, is_assumed or is_asked_for, purposes)
    return Project(
        root=file.parent,
        catalog=_with_scenarios(load_catalog(), table),
        targets=tuple(_target(table, name) for name in table.texts("targets")),
        pythonpath=_pythonpath(table, stated),
        requirements=requirements.for_every_target(table),
        target_requirements=requirements.by_target(table),
        tests=read_tests(table),
        accept=tuple(table.texts("accept")),
        models=tuple(table.texts("models")),
        serve=tuple(_serve_command(table, text) for text in table.texts("serve")),
        stated=stated,
        installs_anything=is_asked_for,
    ).with_patches(tables)


def stated_in(
    root: Path, is_assumed: bool = False, purposes: Collection[Purpose] = ()
) -> Stated | None:
    """If it is a project on mlx-lm, its Python reads from now on what ours cannot."""
    if is_mlx_lm(root):
        return None
    stated = read_project(root, purposes)
    if not (may_bring_mlx_lm(stated) or (is_assumed and stated.statements)):
        return None
    newer_syntax.PYTHON.set(cache(lambda: python_for(stated).path))
    return stated


def accepted_for(path: Path) -> tuple[Path, list[str]]:
    """The folder of the project that holds this path, and the findings that it accepts."""
    path = path.resolve()
    files = (folder / "pyproject.toml" for folder in (path, *path.parents))
    if (file := next(filter(Path.is_file, files), None)) is None:
        return path if path.is_dir() else path.parent, []
    table = Table(file, "tool.stopgap", read_settings(file) or {})
    table.check_keys(_KEYS.split())
    return file.parent, table.texts("accept")


def config_to_edit(given: Path | None) -> Path:
    """For a command that adds to [tool.stopgap]. Neither that nor the file need exist yet."""
    return find_config(given) or Path("pyproject.toml").resolve()


def read_settings(file: Path) -> Any:
    try:
        text = limits.read(file, "TOML").decode("utf-8-sig")
        document = limits.parse_toml(file, text)
    except UnicodeDecodeError:
        raise UsageError(f"{file}: save it as UTF-8, which TOML requires") from None
    except ValueError as error:
        bare = re.search(r"(targets|affects)\s*=[^\n#]*?(?<![\w.\"'<>=!])(\d+\.\d+\.\d+)", text)
        hint = (
            f". In {bare[1]}, put {bare[2]} in quotes: a version is no TOML number" if bare else ""
        )
        if "\N{NO-BREAK SPACE}" in text:
            hint += ". It has no-break spaces, which TOML takes only within quotes"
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


def words_of(command: str) -> tuple[str, ...]:
    """Of a server's command. Raises ValueError."""
    if "{port}" not in command:
        raise ValueError("it needs {port}, where a free port goes")
    words = shlex.split(command.replace("\N{NO-BREAK SPACE}", " "))  # As pasted from a page.
    if operator := next((each for each in words if each in ("&&", "|", ";", "&", ">")), None):
        raise ValueError(f"it runs with no shell, so {operator} has no meaning")
    return tuple(words)


def _serve_command(table: Table, text: str) -> tuple[str, ...]:
    try:
        return words_of(text)
    except ValueError as error:
        raise table.wrong("serve", str(error)) from None


def _target(table: Table, name: str) -> str:
    if name == "latest" or looks_like_release(name) or is_git(name) or is_url(name):
        return name
    if name and (path := table.file.parent / typed_path(name)).exists():
        return str(path)
    raise table.wrong("targets", str(unknown_release(name, "is neither a release nor a path")))


def _pythonpath(table: Table, stated: Stated | None) -> tuple[Path, ...]:
    """With the project's other packages, which are not installed either."""
    root = table.file.parent
    others = [each.folder for each in stated.own.values()] if stated else []
    folders = _paths(table, "pythonpath") or _usual_pythonpath(root)
    folders += [
        path for each in others if each != root.resolve() for path in _usual_pythonpath(each)
    ]
    for shadow in (folder / name for folder in folders for name in ("mlx_lm", "mlx")):
        if (table.values or stated) and (shadow / "__init__.py").exists():
            raise table.wrong("pythonpath", f"{shadow} would hide the target's own {shadow.name}")
    return tuple(folders)


def _usual_pythonpath(root: Path) -> list[Path]:
    return [folder for folder in (root / "src", root) if folder.is_dir()]


def _paths(table: Table, key: str) -> list[Path]:
    paths = [table.file.parent / typed_path(name) for name in table.texts(key)]
    for path in paths:
        if not path.exists():
            missing = next(each for each in (path, *path.parents) if each.parent.is_dir())
            siblings = [each.name for each in missing.parent.iterdir()] or ["."]
            raise table.wrong(key, unknown_name("path", missing.name, siblings))
    return paths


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
