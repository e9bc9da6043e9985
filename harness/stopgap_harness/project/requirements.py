"""The packages that a project's own code needs in a target."""

from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from stopgap_harness import limits
from stopgap_harness.project.table import Table
from stopgap_harness.targets import declared
from stopgap_harness.targets.releases import looks_like_release, parse_release

# Each target has its own of these, whatever the project pins for itself.
_THE_TARGETS_OWN = ("mlx-lm", "mlx", "mlx-cpu", "mlx-metal")


def for_every_target(table: Table) -> tuple[str, ...]:
    own = from_dependencies(table.file.parent) if table.flag("project_requirements") else []
    return (*own, *(_checked(table, "requirements", each) for each in table.texts("requirements")))


def by_target(table: Table) -> dict[str, tuple[str, ...]]:
    key = "target_requirements"
    inner = Table(table.file, f"{table.name}.{key}", table.values.get(key, {}))
    inner.check_keys(inner.values)
    return {
        _specifier(inner, versions): tuple(
            _checked(inner, versions, r) for r in inner.texts(versions)
        )
        for versions in inner.values
    }


def from_dependencies(root: Path) -> list[str]:
    """One from a URL is left out: it usually brings an mlx-lm of its own."""
    return [
        str(each)
        for each in _listed(root)
        if not each.url and canonicalize_name(each.name) not in _THE_TARGETS_OWN
    ]


def from_urls(root: Path) -> list[str]:
    """The names of the dependencies that `from_dependencies` leaves out."""
    return [canonicalize_name(each.name) for each in _listed(root) if each.url]


def reader_of(root: Path) -> declared.Read:
    kinds: dict[str, limits.Kind] = {"pyproject.toml": "TOML", "setup.py": "Python"}

    def read(name: str) -> str:
        if not (file := root / name).is_file():
            return ""
        content = limits.read(file, kinds.get(name, "requirements or lock"))
        return content.decode("utf-8-sig", errors="replace")

    return read


def _listed(root: Path) -> Iterator[Requirement]:
    return declared.listed(root, reader_of(root))


def _specifier(table: Table, versions: str) -> str:
    if looks_like_release(versions):
        return f"=={parse_release(versions)}"
    try:
        return str(SpecifierSet(versions))
    except InvalidSpecifier:
        raise table.wrong(versions, 'is not like "0.31.3" or ">=0.32", with its quotes') from None


def _checked(table: Table, key: str, text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise table.wrong(key, f"{text!r} is not like pydantic>=2") from None
    if requirement.url or canonicalize_name(requirement.name) == "mlx-lm":
        raise table.wrong(key, "neither a URL nor mlx-lm can be named: see targets")
    return str(requirement)
