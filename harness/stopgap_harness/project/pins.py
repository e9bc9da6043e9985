"""The mlx-lm and the mlx that a project pins, now or at an earlier commit."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stopgap_harness.errors import NoAnswer, UsageError
from stopgap_harness.project.pin_files import FILES, locked, stated
from stopgap_harness.project.requirements import reader_of
from stopgap_harness.targets import index
from stopgap_harness.targets.declared import Read
from stopgap_harness.targets.git import Repository
from stopgap_harness.targets.releases import PINNED, parse_release

# Where a project pins by platform, this is the one that it serves on.
_MAC = {"sys_platform": "darwin", "platform_system": "Darwin", "platform_machine": "arm64"}


def pins_since(base: str, root: Path) -> tuple[str, str]:
    """As targets: the pin at that commit, and the one in the working tree."""
    repository = Repository.at(str(root))
    commit = repository.commit(base)
    old = _pin(lambda name: repository.text_of(commit, f"./{name}"), "mlx-lm")
    new = _pin(reader_of(root), "mlx-lm")
    if old is None or new is None:
        where = base if old is None else "the working tree"
        raise UsageError(f"{where} requires no release or commit of mlx-lm in {', '.join(FILES)}")
    targets = {pin: _target(pin, "mlx-lm") for pin in {old, new}}
    return targets[old], targets[new]


def pin_in(root: Path, package: str = "mlx-lm") -> str | None:
    """A release or a git URL. A range stands for the newest release that it allows."""
    if (pin := _pin(reader_of(root), package)) is None:
        return None
    if package == "mlx-lm" and isinstance(pin, SpecifierSet) and not any(_exact(pin)):
        # The project's bounds on mlx may hold it back, too.
        allowed, mlx = sorted(pin.filter(PINNED), key=Version), bounds_in(root, "mlx")
        fitting = [release for release in allowed if PINNED[release] in mlx]
        if fitting and fitting[-1] != allowed[-1]:
            return fitting[-1]
    with suppress(NoAnswer):
        return _target(pin, package)
    # With no package index, the releases that we know of must do.
    known = PINNED if package == "mlx-lm" else PINNED.values()
    return max(SpecifierSet(str(pin)).filter(known), key=Version, default=None)


def bounds_in(root: Path, package: str) -> SpecifierSet:
    """The releases that the project allows: any, if it names none or takes a commit."""
    pin = _pin(reader_of(root), package)
    return pin if isinstance(pin, SpecifierSet) else SpecifierSet()


def _target(pin: str | SpecifierSet, package: str) -> str:
    if isinstance(pin, str):
        return pin
    return next(_exact(pin), None) or index.newest_within(package, str(pin))


def _exact(bounds: SpecifierSet) -> Iterator[str]:
    for each in bounds:
        if each.operator in ("==", "===") and not each.version.endswith("*"):
            yield parse_release(each.version)


def _pin(read: Read, package: str) -> str | SpecifierSet | None:
    """A lock says what is installed. Failing one, an exact pin narrows any range."""
    found = _on_a_mac(locked(read, package)) or _on_a_mac(
        each for each in stated(read) if canonicalize_name(each.name) == package
    )
    bounds = SpecifierSet()
    for each in found:
        if each.url:
            return each.url.partition("#")[0] if each.url.startswith("git+") else None
        if any(_exact(each.specifier)):
            return each.specifier
        bounds &= each.specifier
    return bounds if found else None


def _on_a_mac(requirements: Iterator[Requirement]) -> list[Requirement]:
    every = list(requirements)
    return [e for e in every if not e.marker or e.marker.evaluate(_MAC | {"extra": ""})] or every
