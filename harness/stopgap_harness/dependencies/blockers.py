"""Resolves a request. What stands in mlx-lm's way is named, and lifted."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from stopgap_harness.dependencies.requests import Request, Resolution, Stub
from stopgap_harness.dependencies.statements import MLX_LM, Statement
from stopgap_harness.system.credentials import without_credentials
from stopgap_harness.targets.uv import UvFailed


@dataclass(frozen=True)
class Blocker:
    requirement: Statement
    owner: str | None = None  # The package that has it, unless the project does.
    owners_version: str = ""
    places: tuple[str, ...] = ()

    def __str__(self) -> str:
        owner = f"{self.owner} {self.owners_version}" if self.owner else "the project"
        return f"{owner} needs {self.requirement}"

    def against(self, mlx_lm: str) -> str:
        where = f" ({', '.join(self.places)})" if self.places else ""
        return f"mlx-lm {mlx_lm} cannot be installed: {self}{where}. Going on without that bound"


@dataclass(frozen=True)
class Solved:
    request: Request  # With the blockers lifted.
    resolution: Resolution
    blockers: Sequence[Blocker] = ()
    left_out: dict[str, str] = field(default_factory=dict)  # Why, by name.
    swaps: Sequence[str] = ()  # In words, each package that stands in for another.
    named: frozenset[str] = frozenset()  # Those that the user asked us to install.


def solve(request: Request, is_fixed: Callable[[Statement], bool]) -> Solved:
    """A statement that `is_fixed` is never lifted."""
    with suppress(UvFailed):
        return Solved(request, request.for_a_mac())
    fixed = [Statement(MLX_LM), *filter(is_fixed, request.statements)]
    alone = replace(request, statements=fixed).for_a_mac()
    bounded = (e for e in request.statements if e.role != "override" and not is_fixed(e))
    suspects = [Blocker(each, places=(each.place,)) for each in bounded if _bars(each, alone)]
    hollow = replace(_lifted(request, suspects, {}), stubs={**request.stubs, MLX_LM: Stub("0")})
    rest, left_out = _without_the_missing(hollow)
    request = replace(request, excluded=request.excluded | left_out.keys())
    metadata = _metadata_of_users(request, rest, alone)
    suspects += _bounds_of_users(request, rest, alone, metadata)

    def attempt(lifted: Sequence[Blocker]) -> Solved:
        changed = replace(_lifted(request, lifted, metadata), preferred=rest.pins)
        return Solved(changed, changed.for_a_mac(), lifted, left_out)

    solved = attempt(suspects)
    for suspect in suspects:
        with suppress(UvFailed):
            solved = attempt([each for each in solved.blockers if each != suspect])
    return replace(solved, blockers=_merged(solved.blockers))


def missing_among(request: Request, statements: Sequence[Statement]) -> dict[str, str]:
    """Those that cannot be had even on their own, and why."""

    def why_not(each: Statement) -> str | None:
        try:
            request.only(str(each)).for_a_mac("--no-deps")
        except UvFailed:
            if each.url:
                return f"cannot be had from {without_credentials(each.url)}"
            return f"is not in the package index{f' as {each}' if each.versions else ''}"
        return None

    with ThreadPoolExecutor(8) as pool:
        answers = zip(statements, pool.map(why_not, statements), strict=True)
        return {each.name: why for each, why in answers if why}


def _without_the_missing(request: Request) -> tuple[Resolution, dict[str, str]]:
    try:
        return request.for_a_mac(), {}
    except UvFailed:
        named = [each for each in request.statements if each.name not in request.stubs]
        if not (missing := missing_among(request, named)):
            raise
    return replace(request, excluded=request.excluded | missing.keys()).for_a_mac(), missing


def _merged(blockers: Sequence[Blocker]) -> list[Blocker]:
    """One for each owner and package. mlx's back end goes with mlx."""
    merged: dict[tuple[str | None, str], Blocker] = {}
    for each in sorted(blockers, key=lambda each: each.requirement.name):
        key = each.owner, each.requirement.name.replace("mlx-metal", "mlx")
        first = merged.get(key, each)
        merged[key] = replace(first, places=tuple(dict.fromkeys(first.places + each.places)))
    return [*merged.values()]


def _bars(statement: Statement, resolution: Resolution) -> bool:
    version = resolution.pins.get(statement.name, ":")
    return ":" not in version and not statement.versions.contains(version, prereleases=True)


def _metadata_of_users(request: Request, rest: Resolution, alone: Resolution) -> dict[str, Any]:
    """Of the packages that require one that has to move, in the form of uv's setting."""
    moving = [name for name, pin in alone.pins.items() if rest.pins.get(name, pin) != pin]
    users = {user for name in moving for user in rest.users[name]} - alone.pins.keys()
    if not (lines := [rest.line(name) for name in users - request.stubs.keys()]):
        return {}
    return {
        canonicalize_name(each.name): {
            "name": each.name,
            "version": each.version,
            "requires-dist": each.requires or [],
            "provides-extra": each.metadata.get_all("Provides-Extra", []),
        }
        for each in request.only(*lines).metadata()
    }


def _bounds_of_users(
    request: Request, rest: Resolution, alone: Resolution, metadata: dict[str, Any]
) -> Iterator[Blocker]:
    for owner, record in sorted(metadata.items()):
        needs = [each for each in request.statements if each.role == "needs"]
        direct = [each for each in needs if each.name == owner]
        leading = direct or [each for each in needs if each.name in rest.needing(owner)]
        places = tuple(dict.fromkeys(each.place for each in leading if each.place))
        extras = ["", *record["provides-extra"]]
        for bound in map(Statement.of, record["requires-dist"]):
            applies = any(bound.holds_on_a_mac(request.python.version, each) for each in extras)
            if applies and owner in rest.users.get(bound.name, ()) and _bars(bound, alone):
                yield Blocker(bound, owner, record["version"], places)


def _lifted(request: Request, blockers: Sequence[Blocker], metadata: dict[str, Any]) -> Request:
    def relaxed(owner: str, text: str) -> str:
        requirement = Requirement(text)
        if any((each.owner, each.requirement) == (owner, Statement.of(text)) for each in blockers):
            requirement.specifier = SpecifierSet()
        return str(requirement)

    own = [each.requirement for each in blockers if each.owner is None]
    records = [
        record | {"requires-dist": [relaxed(owner, text) for text in record["requires-dist"]]}
        for owner, record in metadata.items()
        if any(each.owner == owner for each in blockers)
    ]
    given = request.settings.get("dependency-metadata", [])
    return replace(
        request,
        statements=[each.unbounded() if each in own else each for each in request.statements],
        settings={**request.settings, "dependency-metadata": [*records, *given]},
    )
