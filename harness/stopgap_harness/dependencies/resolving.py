"""A project's packages on Apple silicon: as it has them, or with another mlx-lm."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stopgap_harness.dependencies.blockers import Solved, missing_among, solve
from stopgap_harness.dependencies.locked import locked
from stopgap_harness.dependencies.pythons import Python, python_for
from stopgap_harness.dependencies.requests import Request, Resolution, Stub
from stopgap_harness.dependencies.statements import MLX_LM, OURS, Stated, Statement, valid_version
from stopgap_harness.system.credentials import without_credentials
from stopgap_harness.targets import declared
from stopgap_harness.targets.uv import UvFailed

_MLX = ("mlx", "mlx-metal")
# A list that was frozen on Linux has these with no marker. Here, mlx gets its back end anyway.
_OF_LINUX = re.compile("mlx-cpu|mlx-cuda.*")


@dataclass
class Resolver:
    stated: Stated
    relocks: bool = False  # Whether a lock that the requirements rule out is resolved anew.

    @cached_property
    def python(self) -> Python:
        return python_for(self.stated)

    @cached_property
    def statements(self) -> list[Statement]:
        """Those that hold on a Mac. With none, all that the lock has."""
        found = self._on_a_mac(self.stated.statements)
        if all(each.name != MLX_LM for each in found):  # As if only Linux were thought of.
            found += self.stated.on(MLX_LM)
        needed = [] if found else [replace(e.unbounded(), role="needs") for e in self.lock.values()]
        return found + needed

    @cached_property
    def lock(self) -> dict[str, Statement]:
        if self.relocks and any(map(self._ruling_out, self._locked.values())):
            return {name: each for name, each in self._locked.items() if each.url}
        return self._locked

    @cached_property
    def _locked(self) -> dict[str, Statement]:
        """Where it has two versions for a Mac, the one that the requirements allow."""

        def fit(pin: Statement) -> tuple[bool, Version]:
            return not self._ruling_out(pin), Version(pin.exact_version or "0")

        return {each.name: each for each in sorted(self._on_a_mac(locked(self.stated)), key=fit)}

    @property
    def pin(self) -> Statement | None:
        """What fixes mlx-lm to one release or source, if anything does."""
        stated = sorted(self.on(MLX_LM), key=lambda each: (each.role != "override", not each.url))
        if any(each.role == "override" for each in stated):
            stated = [each for each in stated if each.role == "override"]
        pins = (each for each in (self.lock.get(MLX_LM), *stated) if each)
        return next((each for each in pins if each.url or each.exact_version), None)

    def on(self, name: str) -> list[Statement]:
        return [each for each in self.statements if each.name == name]

    def remarks(self) -> list[str]:
        """Where we go by something else than the project says."""
        outcome = "It was resolved anew: update your lock" if self.relocks else "The lock was used"
        found = [
            f"{pin.place} has {pin}, which {bound.place} rules out. {outcome}"
            for pin in self._locked.values()
            for bound in self._ruling_out(pin)[:1]
        ]
        if (wanted := self.stated.python_wanted) not in (None, self.python.series):
            found.append(f"Python {self.python.series} stands in for {wanted} of .python-version")
        return found

    def own(self, source: Path | None, named: Sequence[str]) -> Solved:
        """`source` is its mlx-lm, if that is no release. What is `named` has the last word."""
        lock = self.lock
        statements = [each.unbounded() if each.name in lock else each for each in self.statements]
        overridden = {each.name for each in statements if each.role == "override"}
        pins = [replace(e, role="override") if e.name in overridden else e for e in lock.values()]
        kept = [each for each in statements if each.role == "needs" or each.name not in lock]
        liked = {
            name: v for name, e in self._locked.items() if (v := e.exact_version) and not e.url
        }
        request = replace(self._request([*kept, *pins], source), preferred=liked)
        return self._solve(request, named)

    def moved(
        self,
        mlx_lm: str | Path,
        named: Sequence[str],
        start: Resolution | None = None,
        liked: Mapping[str, str] | None = None,
        may_go_back: bool = True,
    ) -> Solved:
        """To a release or a source, and otherwise as near as can be to `start` or `liked`."""
        own = self.on(MLX_LM)
        pin = Statement(MLX_LM, extras=frozenset().union(*(each.extras for each in own)))
        if isinstance(mlx_lm, str):
            pin = replace(pin, versions=SpecifierSet(f"=={mlx_lm}"))
        statements = [pin, *(each for each in self.statements if each.name != MLX_LM)]
        if any(each.role == "override" for each in own):
            statements.append(replace(pin, role="override"))
        # A branch stays at the commit that the lock has.
        at_urls = [each for each in self.lock.values() if each.url and each.name != MLX_LM]
        names = {each.name for each in at_urls}
        statements = [replace(e, url=None) if e.name in names else e for e in statements] + at_urls
        if start and not may_go_back:
            statements += _floors(start)
        request = self._request(statements, mlx_lm if isinstance(mlx_lm, Path) else None)
        # The date would hide the release that is asked for.
        settings = {key: e for key, e in request.settings.items() if key != "exclude-newer"}
        preferred = start.pins if start else liked or {}
        solved = self._solve(replace(request, settings=settings, preferred=preferred), named)
        return _held_back(solved, start) if start else solved

    def _on_a_mac(self, statements: Iterable[Statement]) -> list[Statement]:
        foreign = (e for e in statements if e.name not in (OURS, *self.stated.own))
        foreign = (each for each in foreign if not _OF_LINUX.fullmatch(each.name))
        return [each for each in foreign if each.holds_on_a_mac(self.python.version)]

    def _ruling_out(self, pin: Statement) -> list[Statement]:
        stated = self._on_a_mac(self.stated.on(pin.name))
        stated = [each for each in stated if each.role == "override"] or stated
        version = None if pin.url else pin.exact_version
        return [each for each in stated if version and not each.allows(version)]

    def _request(self, statements: Sequence[Statement], source: Path | None) -> Request:
        stubs = {name: Stub(each.version) for name, each in self.stated.own.items()}
        stubs[OURS] = Stub("0")
        if source:
            requires = [str(each) for each in declared.listed(source) if not each.url]
            version = valid_version(declared.version_label(source))
            stubs[MLX_LM] = Stub(version, [*declared.ALWAYS, *requires])
            others = (each for each in statements if each.name != MLX_LM)
            statements = [Statement(MLX_LM), *others]
        return Request(self.python, self.stated.settings, statements, stubs)

    def _solve(self, request: Request, texts: Sequence[str]) -> Solved:
        named = [each for each in map(Statement.of, texts) if not _OF_LINUX.fullmatch(each.name)]
        changed = {each.name for each in named if each.versions or each.url}
        statements = [e.unbounded() if e.name in changed else e for e in request.statements]
        statements = [
            each for each in statements if each.role == "needs" or each.name not in changed
        ]
        if "mlx" in changed:
            statements = [each for each in statements if each.name not in _MLX]
        statements, swapped = _with_released_mlx(statements)
        missing = missing_among(request, [each for each in statements if each.url])
        # One that is named comes from the index, where its own source cannot be reached.
        from_index = {each.name for each in named} & missing.keys()
        statements = [each.unbounded() if each.name in from_index else each for each in statements]
        left_out = {name: why for name, why in missing.items() if name not in from_index}
        request = replace(request, statements=[*statements, *named], excluded=frozenset(left_out))
        solved = solve(request, lambda each: each.name == MLX_LM or each in named)
        pins = solved.resolution.pins
        lifted = {each.requirement.name for each in solved.blockers}
        swaps = {
            name: pins[name] for name in sorted({*swapped, *from_index} - lifted) if name in pins
        }
        return replace(
            solved,
            left_out=left_out | solved.left_out,
            swaps=[
                f"{name} {version} stands in for {swapped.get(name, 'the one at your URL')}"
                for name, version in swaps.items()
            ],
            named=frozenset(each.name for each in named),
        )


def _with_released_mlx(statements: Sequence[Statement]) -> tuple[list[Statement], dict[str, str]]:
    """One from a URL would take an hour to build, or is for Metal alone. Also returns its URL."""
    forks = [each for each in statements if each.name in _MLX and each.url]
    kept = [
        replace(each.unbounded(), extras=frozenset()) if each in forks else each
        for each in statements
    ]
    for fork in (each for each in forks if each.name == "mlx"):
        in_url = re.search(r"(?:@v?|/mlx-)(\d+\.\d+\.\d+)", str(fork.url))
        if version := fork.exact_version or (in_url and in_url[1]):
            nearest = SpecifierSet(f"<={Version(version).base_version}")
            kept.append(Statement("mlx", fork.place, "constraint", nearest))
    return kept, {each.name: without_credentials(str(each.url)) for each in forks}


def _held_back(solved: Solved, start: Resolution) -> Solved:
    """uv gives a package that must move its newest release, which may drag others along."""
    pins, users, request = solved.resolution.pins, solved.resolution.users, solved.request
    moved = {name for name, pin in pins.items() if start.pins.get(name, pin) != pin}
    free = {MLX_LM, *_MLX, *solved.named, *request.stubs}
    for _ in range(2):
        free |= {name for name in moved if users[name] & free}
        if not moved - free:
            break
        held = [
            start.line(name) for name in start.pins.keys() - free if ":" not in start.pins[name]
        ]
        limits = [Statement.of(each, role="constraint") for each in sorted(held)]
        with suppress(UvFailed):
            narrow = replace(request, statements=[*request.statements, *limits])
            return replace(solved, resolution=narrow.for_a_mac())
    return solved


def _floors(start: Resolution) -> list[Statement]:
    """Or uv would take some old release of a package, from before it had bounds on mlx."""
    names = start.needing(MLX_LM, "mlx", "transformers") - start.needed_by(MLX_LM)
    return [
        Statement(name, "", "constraint", SpecifierSet(f">={Version(start.pins[name]).public}"))
        for name in sorted(names)
        if ":" not in start.pins[name]
    ]
