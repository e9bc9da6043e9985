"""The packages that [tool.stopgap] adds to a target."""

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from stopgap_harness.project.table import Table
from stopgap_harness.targets.releases import looks_like_release, parse_release


def for_every_target(table: Table) -> tuple[str, ...]:
    return tuple(_checked(table, "requirements", each) for each in table.texts("requirements"))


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
