"""A project's requirements: its own, its workspace's, and the extra that brings mlx-lm."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from stopgap_harness.dependencies import poetry
from stopgap_harness.dependencies.manifests import BASE, Manifest, Part, read_manifest, with_sources
from stopgap_harness.dependencies.requirement_files import RequirementFiles, is_compiled
from stopgap_harness.dependencies.statements import (
    DAMAGE,
    MAC,
    MLX_LM,
    OURS,
    Purpose,
    Stated,
    Statement,
    text_of,
)
from stopgap_harness.targets.declared import PACKAGING_FILES
from stopgap_harness.targets.sources import is_mlx_lm

LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
FILES = (*LOCKS, *PACKAGING_FILES)

_PARTS_FOR: dict[Purpose, tuple[str, ...]] = {
    "tests": ("dev", "test", "tests", "testing"),
    "server": ("api", "http", "serve", "server", "serving"),
}
# Those of uv's settings that decide which versions there are to choose from.
_SETTINGS = (
    *("index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy"),
    *("prerelease", "resolution", "exclude-newer", "exclude-dependencies", "dependency-metadata"),
)

_Choice = list[tuple[Manifest, Part]]


def read_project(root: Path, purposes: Collection[Purpose] = ()) -> Stated:
    reader = _Reader(root.resolve())
    try:
        return reader.stated(purposes)
    except DAMAGE as error:
        raise reader.project.file.damaged(error) from None


def may_bring_mlx_lm(stated: Stated) -> bool:
    """Short of resolving, which costs time and needs the network."""
    if MLX_LM in stated.own:
        return False
    is_locked = stated.lock and re.search(r"\bmlx[-_]lm\b", text_of(stated.lock))
    return bool(is_locked) or _speaks_of_mlx(stated.statements)


def path_at(url: str | None) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url and url.startswith("file:") else None


def _speaks_of_mlx(statements: Sequence[Statement]) -> bool:
    names = (n for each in statements if each.role == "needs" for n in (each.name, *each.extras))
    return any("mlx" in name and name not in ("mlx", OURS) for name in names)


class _Reader:
    def __init__(self, root: Path) -> None:
        self.root, self.files = root, RequirementFiles(root)
        self.manifests: dict[Path, Manifest] = {}
        self.project = self._manifest(root)

    def stated(self, purposes: Collection[Purpose]) -> Stated:
        self.top, self.members = self._workspace()
        chosen, wanted = self._choice(), [name for each in purposes for name in _PARTS_FOR[each]]
        chosen = chosen + [(m, part) for m, _ in chosen for part in m.parts if part[1] in wanted]
        stated = Stated(self.top.folder, purposes, settings=self._settings())
        stated.manifests = [each.file.path for each in (self.top, *self.members)]
        stated.selection = self._as_options(chosen)
        stated.statements = [*self._needs(chosen, stated), *self._limits()]
        stated.lock = next(filter(Path.is_file, (stated.workspace / each for each in LOCKS)), None)
        self._add_requirement_files(stated)
        stated.settings |= self.files.settings
        for folder in (self.top.folder, self.root):
            if found := re.search(r"(?m)^[^#\d\n]*(\d+\.\d+)", text_of(folder / ".python-version")):
                stated.python_wanted = found[1]
        return stated

    def _manifest(self, folder: Path) -> Manifest:
        if (folder := folder.resolve()) not in self.manifests:
            self.manifests[folder] = read_manifest(folder, self.files)
        return self.manifests[folder]

    def _workspace(self) -> tuple[Manifest, list[Manifest]]:
        """As for uv, only the nearest pyproject.toml above can be its root."""
        above = [each for each in self.root.parents if (each / "pyproject.toml").is_file()][:1]
        for top in (self.root, *above):
            file = self.files.file(top / "pyproject.toml")
            if "workspace" not in file.text:
                continue
            table = file.toml().get("tool", {}).get("uv", {}).get("workspace", {})
            members, excluded = (
                {found.resolve() for glob in table.get(key, []) for found in _matching(top, glob)}
                for key in ("members", "exclude")
            )
            folders = sorted(e for e in members - excluded if (e / "pyproject.toml").is_file())
            if table and self.root in (top, *folders):
                return self._manifest(top), [*map(self._manifest, folders)]
        return self.project, []

    def _choice(self) -> _Choice:
        """What is always installed, with the smallest part that brings mlx-lm if that does not."""
        always: _Choice = [(self.project, BASE)]
        holders = [self.project, *(self.members if self.project is self.top else ())]
        choices = [[*always, (m, BASE), (m, part)] for m in holders for part in m.parts]
        needs = [(choice, [*self._needs(choice, Stated(self.root))]) for choice in choices]
        needs.sort(key=lambda each: (each[0][-1][1][0], len(each[1])))
        naming = [choice for choice, found in needs if any(e.name == MLX_LM for e in found)]
        likely = [choice for choice, found in needs if _speaks_of_mlx(found)]
        if likely and likely[0][-1][1] == BASE:  # A group for tests is not what users get.
            naming = [choice for choice in naming if choice[-1][1][0] != "group"]
        return [*naming, *likely, always][0]

    def _needs(self, chosen: _Choice, stated: Stated) -> Iterator[Statement]:
        """With those of the project's own packages in their place."""
        waiting = [(manifest, part, tuple[Marker, ...]()) for manifest, part in chosen]
        seen = set()
        for manifest, part, markers in waiting:
            if (manifest.folder, part) in seen:
                continue
            seen.add((manifest.folder, part))
            stated.requires_python &= manifest.requires_python
            if manifest.package:
                stated.own[manifest.package.name] = manifest.package
            for listed in manifest.parts.get(part, ()):
                found = [each.under(markers) for each in with_sources(listed, (manifest, self.top))]
                if own := next(filter(None, map(self._own, found)), None):
                    waiting += [(own, each, found[0].markers) for each in _parts_for(listed)]
                else:
                    yield from map(_by_its_real_name, found)

    def _own(self, statement: Statement) -> Manifest | None:
        if (path := path_at(statement.url)) and path.is_dir():
            is_upstreams = is_mlx_lm(path) or statement.name == "mlx"
            return None if is_upstreams else self._manifest(path)
        packages = (each for each in (self.project, self.top, *self.members) if each.package)
        return next((e for e in packages if e.package and e.package.name == statement.name), None)

    def _limits(self) -> Iterator[Statement]:
        table = self.top.tool("uv")
        for each in (
            *self.top.listed(table.get(key := "constraint-dependencies", []), key, "constraint"),
            *self.top.listed(table.get(key := "override-dependencies", []), key, "override"),
        ):
            yield from with_sources(each, [self.top])

    def _add_requirement_files(self, stated: Stated) -> None:
        """Beside packaging files that bring mlx-lm, requirements.txt only narrows what they say."""
        loose, file = self.root / "requirements.in", self.root / "requirements.txt"
        self._add(stated, loose)
        is_secondary = _speaks_of_mlx(stated.statements)
        if is_secondary and (loose.is_file() or is_compiled(text_of(file))) and file.is_file():
            stated.lock = stated.lock or file
        elif not (is_secondary and stated.lock):
            self._add(stated, file, only_narrows=is_secondary)

    def _add(self, stated: Stated, file: Path, only_narrows: bool = False) -> None:
        for each in self.files.read(file):
            if own := self._own(each):
                stated.statements += self._needs([(own, p) for p in _parts_for(each)], stated)
            else:
                role = "constraint" if only_narrows else each.role
                stated.statements.append(replace(_by_its_real_name(each), role=role))
        stated.statements = list(dict.fromkeys(stated.statements))

    def _as_options(self, chosen: _Choice) -> list[str]:
        holder = next((m for m, _ in reversed(chosen) if m is not self.top), self.top)
        options = [f"--{kind}={name}" for m, (kind, name) in chosen if name and m is holder]
        if holder is not self.project:
            return ["--all-packages", *options]
        return options + ([f"--package={holder.package.name}"] if holder.package else [])

    def _settings(self) -> dict[str, Any]:
        folder, table = self.top.folder, self.top.tool("uv")
        table = table | self.files.file(folder / "uv.toml").toml()
        settings = poetry.settings_in(self.project.tool("poetry"))
        settings |= {key: table[key] for key in _SETTINGS if key in table}

        def absolute(place: str) -> str:
            return place if "://" in place else str(folder / place)

        indexes = settings.get("index", [])
        if self.project is not self.top:
            indexes = [*self.project.tool("uv").get("index", []), *indexes]
        indexes = {each["url"]: each | {"url": absolute(each["url"])} for each in indexes}
        settings["index"] = [*indexes.values()]
        settings["find-links"] = [*map(absolute, settings.get("find-links", []))]
        sources = self.top.tool("uv").get("sources", {}) | self.project.tool("uv").get(
            "sources", {}
        )
        settings["sources"] = settings.get("sources", {}) | dict(_index_sources(sources))
        return settings


def _index_sources(sources: dict[str, Any]) -> Iterator[tuple[str, dict[str, str]]]:
    """Those that a Mac uses, without their markers: this machine gets the Mac's packages."""
    for name, value in sources.items():
        for source in value if isinstance(value, list) else [value]:
            marker = Marker(source["marker"]) if "marker" in source else None
            if "index" in source and (marker is None or marker.evaluate(MAC)):
                yield name, {"index": source["index"]}


def _matching(folder: Path, glob: str) -> Iterator[Path]:
    return folder.glob(glob) if re.search(r"[*?\[]", glob) else iter([folder / glob])


def _parts_for(statement: Statement) -> list[Part]:
    return [BASE, *(("extra", canonicalize_name(extra)) for extra in sorted(statement.extras))]


def _by_its_real_name(statement: Statement) -> Statement:
    """A folder of mlx-lm may be called anything."""
    path = path_at(statement.url)
    return replace(statement, name=MLX_LM) if path and is_mlx_lm(path) else statement
