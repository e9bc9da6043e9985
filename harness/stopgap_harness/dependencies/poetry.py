"""Poetry's own tables, which uv does not read."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stopgap_harness.dependencies.statements import File, Statement

_BOUND = re.compile(r"([<>=!~^]*)\s*v?([\d*][\w.*+!-]*)")


def statements_in(table: Mapping[str, Any], file: File) -> Iterator[tuple[Statement, bool]]:
    """Each with whether it is optional."""
    for name, value in table.items():
        for each in value if isinstance(value, list) else [value]:
            entry = {"version": each} if isinstance(each, str) else each
            if name != "python":
                yield _statement(name, entry, file), bool(entry.get("optional"))


def ranges(text: str) -> list[SpecifierSet]:
    """The oldest first."""
    alternatives = [_BOUND.findall(each) for each in re.split(r"\|\|?", text)]
    if not all(alternatives):
        raise ValueError(f"{text!r} is no range of versions")
    alternatives.sort(key=lambda bounds: [*map(int, re.findall(r"\d+", bounds[0][1]))])
    return [SpecifierSet(",".join(_bound(*each) for each in bounds)) for bounds in alternatives]


def url_in(source: Mapping[str, Any], folder: Path) -> str | None:
    """Poetry's dependencies and uv's sources write one alike."""
    if "git" in source:
        ref = source.get("rev") or source.get("tag") or source.get("branch")
        inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        return f"git+{source['git'].removeprefix('git+')}{f'@{ref}' if ref else ''}{inside}"
    return (folder / source["path"]).resolve().as_uri() if "path" in source else source.get("url")


def settings_in(poetry: Mapping[str, Any]) -> dict[str, Any]:
    """Its package sources, as uv's settings."""
    indexes = [
        {"name": each["name"], "url": each["url"], "explicit": each.get("priority") == "explicit"}
        for each in poetry.get("source", [])
        if "url" in each
    ]
    sources = {
        name: {"index": entry["source"]}
        for name, entry in poetry.get("dependencies", {}).items()
        if isinstance(entry, dict) and any(entry.get("source") == each["name"] for each in indexes)
    }
    return {"index": indexes, "sources": sources} if indexes else {}


def _statement(name: str, entry: Mapping[str, Any], file: File) -> Statement:
    *older, newest = ranges(entry.get("version", "*"))
    markers = [entry["markers"]] if "markers" in entry else []
    if "platform" in entry:
        markers.append(f"sys_platform == {entry['platform']!r}")
    if all(pythons := ranges(entry.get("python", "*"))):
        markers.append(" or ".join(map(_on_python, pythons)))
    return replace(
        Statement.of(name, file.place_of(name, after=name)),
        versions=newest,
        older_ranges=tuple(older),
        url=url_in(entry, file.path.parent),
        extras=frozenset(entry.get("extras", ())),
        markers=tuple(map(Marker, markers)),
    )


def _on_python(versions: SpecifierSet) -> str:
    def variable(version: str) -> str:
        return "python_version" if version.count(".") < 2 else "python_full_version"

    return " and ".join(f"{variable(e.version)} {e.operator} '{e.version}'" for e in versions)


def _bound(operator: str, version: str) -> str:
    if operator in ("^", "~"):
        parts = Version(version).release
        # ^ holds all up to the first part that is not zero, and ~ the first two.
        held = next((at for at, part in enumerate(parts, 1) if part), len(parts))
        prefix = parts[: held if operator == "^" else 2]
        return f">={version},=={'.'.join(map(str, prefix))}.*"
    return "" if version == "*" else f"{operator if operator not in ('', '=') else '=='}{version}"
