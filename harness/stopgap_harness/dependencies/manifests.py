"""What one folder's packaging files require, by extra and by group. None of them is run."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from stopgap_harness.dependencies import poetry
from stopgap_harness.dependencies.requirement_files import RequirementFiles
from stopgap_harness.dependencies.statements import (
    DAMAGE,
    File,
    OwnPackage,
    Role,
    Statement,
    valid_version,
)
from stopgap_harness.targets import declared

Part = tuple[Literal["base", "extra", "group"], str]
BASE: Part = ("base", "")


@dataclass
class Manifest:
    file: File  # Its pyproject.toml, which may not exist.
    document: dict[str, Any]
    parts: dict[Part, list[Statement]] = field(default_factory=dict)
    package: OwnPackage | None = None
    requires_python: SpecifierSet = field(default_factory=SpecifierSet)

    @property
    def folder(self) -> Path:
        return self.file.path.parent

    def tool(self, name: str) -> dict[str, Any]:
        table: dict[str, Any] = self.document.get("tool", {}).get(name, {})
        return table

    def listed(self, texts: Iterable[str], key: str, role: Role = "needs") -> list[Statement]:
        if isinstance(texts, str):
            raise TypeError(f"{key} is not a list")
        return [Statement.of(text, self.file.place_of(text, key), role) for text in texts]

    def add(self, part: Part, statements: Iterable[Statement]) -> None:
        self.parts.setdefault((part[0], canonicalize_name(part[1])), []).extend(statements)


def read_manifest(folder: Path, files: RequirementFiles) -> Manifest:
    file = files.file(folder / "pyproject.toml")
    manifest = Manifest(file, file.toml(), {BASE: []})
    try:
        _read_standard_tables(manifest)
        _read_poetry(manifest)
        _read_dynamic(manifest, files)
        _read_setuptools(manifest, files)
    except DAMAGE as error:
        raise file.damaged(error) from None
    return manifest


def with_sources(statement: Statement, manifests: Iterable[Manifest]) -> Iterator[Statement]:
    """Itself, and once more for each place that [tool.uv.sources] takes it from."""
    yield statement
    for manifest in manifests:
        tables = manifest.tool("uv").get("sources", {})
        sources = {canonicalize_name(name): value for name, value in tables.items()}
        if (value := sources.get(canonicalize_name(statement.name))) is None:
            continue
        for source in value if isinstance(value, list) else [value]:
            if url := poetry.url_in(source, manifest.folder):
                markers = (Marker(source["marker"]),) if "marker" in source else ()
                yield replace(statement.unbounded(), url=url).under(markers)
        return


def _read_standard_tables(manifest: Manifest) -> None:
    project = manifest.document.get("project", {})
    manifest.requires_python = SpecifierSet(project.get("requires-python", ""))
    _name_package(manifest, project)
    manifest.add(BASE, manifest.listed(project.get("dependencies", []), "dependencies"))
    for extra, texts in project.get("optional-dependencies", {}).items():
        manifest.add(("extra", extra), manifest.listed(texts, extra))
    groups = manifest.document.get("dependency-groups", {})
    for group in groups:
        names = [group]
        for name in names:
            included = (each["include-group"] for each in groups[name] if isinstance(each, dict))
            names += [each for each in included if each not in names]
            texts = [each for each in groups[name] if isinstance(each, str)]
            manifest.add(("group", group), manifest.listed(texts, name))
    if texts := manifest.tool("uv").get("dev-dependencies"):
        manifest.add(("group", "dev"), manifest.listed(texts, "dev-dependencies"))


def _read_poetry(manifest: Manifest) -> None:
    tables, file = manifest.tool("poetry"), manifest.file
    _name_package(manifest, tables)
    dependencies = tables.get("dependencies", {})
    manifest.requires_python &= poetry.ranges(dependencies.get("python", "*"))[-1]
    for statement, is_optional in poetry.statements_in(dependencies, file):
        extras = tables.get("extras", {}).items()
        having = [
            extra for extra, names in extras if statement.name in [*map(canonicalize_name, names)]
        ]
        for extra in (having or ["optional"]) if is_optional else ():
            manifest.add(("extra", extra), [statement])
        manifest.add(BASE, [] if is_optional else [statement])
    for group, table in tables.get("group", {}).items():
        found = poetry.statements_in(table.get("dependencies", {}), file)
        manifest.add(("group", group), (statement for statement, _ in found))


def _read_dynamic(manifest: Manifest, files: RequirementFiles) -> None:
    dynamic = manifest.tool("setuptools").get("dynamic", {})
    tables: dict[Part, Any] = {BASE: dynamic.get("dependencies", {})}
    tables |= {("extra", name): e for name, e in dynamic.get("optional-dependencies", {}).items()}
    for part, table in tables.items():
        names = table.get("file", [])
        for name in [names] if isinstance(names, str) else names:
            manifest.add(part, files.read(manifest.folder / name))


def _read_setuptools(manifest: Manifest, files: RequirementFiles) -> None:
    if "dependencies" in manifest.document.get("project", {}):
        return
    for name, read in (("setup.cfg", declared.in_setup_cfg), ("setup.py", declared.in_setup_py)):
        file = files.file(manifest.folder / name)
        setup = read(file.text)
        _name_package(manifest, {"name": setup.name, "version": setup.version})
        manifest.requires_python &= SpecifierSet(setup.python)
        for extra, texts in setup.requirements.items():
            found = [(each, text) for text in texts for each in declared.parsed([text])]
            manifest.add(
                ("extra", extra) if extra else BASE,
                (Statement.of(str(each), file.place_of(text.strip())) for each, text in found),
            )


def _name_package(manifest: Manifest, table: Mapping[str, Any]) -> None:
    if table.get("name") and not manifest.package:
        name, version = canonicalize_name(table["name"]), valid_version(table.get("version"))
        manifest.package = OwnPackage(name, version, manifest.folder, table.get("scripts", {}))
