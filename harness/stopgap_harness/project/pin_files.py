"""What each kind of lock and packaging file requires, as `Requirement`s."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from stopgap_harness import limits
from stopgap_harness.errors import UsageError
from stopgap_harness.targets import declared
from stopgap_harness.targets.declared import Read

_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
FILES = (*_LOCKS, *declared.PACKAGING_FILES)
# What reading raises where a file is no TOML, or has a value of the wrong type.
_DAMAGE = (AttributeError, KeyError, TypeError, ValueError)


def locked(read: Read, package: str) -> Iterator[Requirement]:
    """Newest first, where a lock has the package once for each Python."""
    for name in _LOCKS:
        try:
            lock = limits.parse_toml(Path(name), read(name))
            entries = lock.get("package") or lock.get("packages", [])
            ours = [each for each in entries if canonicalize_name(each["name"]) == package]
            ours.sort(key=lambda each: Version(each.get("version", "0")), reverse=True)
            yield from declared.parsed(f"{package}{_locked_at(each)}" for each in ours)
        except _DAMAGE as error:
            raise UsageError(f"{name} is damaged: {error}") from None


def stated(read: Read) -> Iterator[Requirement]:
    """With the optional ones, since a server that runs elsewhere too makes mlx-lm an extra."""
    try:
        document = limits.parse_toml(Path("pyproject.toml"), read("pyproject.toml"))
        needed, optional = [*_needed(document)], [*_optional(document)]
    except _DAMAGE as error:
        raise UsageError(f"pyproject.toml is damaged: {error}") from None
    needed += declared.in_requirements(read, "requirements.txt")
    needed += declared.in_setup_py(read) + declared.in_setup_cfg(read)
    optional += declared.in_setup_py(read, "extras_require")
    optional += declared.in_setup_cfg(read, extras=True)
    first = list(declared.parsed(needed))
    bounded = {canonicalize_name(each.name) for each in first if each.specifier or each.url}
    yield from first
    yield from (e for e in declared.parsed(optional) if canonicalize_name(e.name) not in bounded)


def _locked_at(entry: dict[str, Any]) -> str:
    match entry:
        case {"source": {"git": str(url)}}:  # uv
            return f" @ git+{url.partition('?')[0].partition('#')[0]}@{urlsplit(url).fragment}"
        case (
            {"source": {"type": "git", "url": url, "resolved_reference": commit}}  # Poetry
            | {"git": url, "revision": commit}  # PDM
            | {"vcs": {"url": url, "commit-id": commit}}  # pylock.toml
        ):
            return f" @ git+{url}@{commit}"
    return f"=={entry['version']}"


def _needed(document: dict[str, Any]) -> Iterator[str]:
    tools = document.get("tool", {})
    uv = tools.get("uv", {})
    yield from _in_tables(uv.get("sources", {}))
    yield from uv.get("override-dependencies", [])
    yield from document.get("project", {}).get("dependencies", [])
    yield from _in_tables(tools.get("poetry", {}).get("dependencies", {}))
    yield from uv.get("constraint-dependencies", [])


def _optional(document: dict[str, Any]) -> Iterator[str]:
    extras = document.get("project", {}).get("optional-dependencies", {})
    for group in (*extras.values(), *document.get("dependency-groups", {}).values()):
        yield from (each for each in group if isinstance(each, str))
    for group in document.get("tool", {}).get("poetry", {}).get("group", {}).values():
        yield from _in_tables(group.get("dependencies", {}))


def _in_tables(tables: dict[str, Any]) -> Iterator[str]:
    """Poetry's dependencies and uv's sources, which write a repository alike."""
    for name, value in tables.items():
        for each in value if isinstance(value, list) else [value]:
            match each:
                case {"git": url}:
                    ref = each.get("rev") or each.get("tag") or each.get("branch") or "HEAD"
                    yield f"{name} @ git+{url}@{ref}"
                case str(versions) | {"version": str(versions)} if name.lower().startswith("mlx"):
                    yield name + ",".join(map(_from_poetry, versions.split(",")))


def _from_poetry(bound: str) -> str:
    bound = bound.strip()
    if bound.startswith("^") or (bound.startswith("~") and not bound.startswith("~=")):
        parts = Version(bound[1:]).release
        # ^ holds all up to the first part that is not zero, and ~ the first two.
        held = next((at for at, part in enumerate(parts, 1) if part), len(parts))
        prefix = parts[: held if bound[0] == "^" else 2]
        return f">={bound[1:]},=={'.'.join(map(str, prefix))}.*"
    if bound == "*":
        return ""
    return f"=={bound}" if bound[:1].isdigit() else bound
