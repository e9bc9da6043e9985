"""The targets and the requirements that `init` writes, by the project's own pins."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import NormalizedName, canonicalize_name
from packaging.version import Version

from stopgap_harness.project import requirements
from stopgap_harness.project.pins import bounds_in, pin_in
from stopgap_harness.targets import locks
from stopgap_harness.targets.releases import PINNED, looks_like_release

NEWEST = max(PINNED, key=Version)


def current_releases(root: Path) -> list[str]:
    """The releases that the project may run on today, the likeliest first."""
    if (pin := pin_in(root)) and looks_like_release(pin):
        return [pin]
    newest_first = sorted(PINNED, key=Version, reverse=True)
    allowed = [*bounds_in(root, "mlx-lm").filter(newest_first)] or newest_first
    mlx = bounds_in(root, "mlx")
    return [release for release in allowed if PINNED[release] in mlx] or allowed


def targets_from(current: str) -> list[str]:
    """Two at least: a verdict compares. A project on the newest is compared with the one before."""
    before = sorted(PINNED, key=Version)[-2]
    return [before if current == NEWEST else current, NEWEST]


def own_mlx(root: Path, release: str) -> dict[str, list[str]]:
    """As `target_requirements`, if the project rules out the mlx that we pin for this release."""
    bounds = bounds_in(root, "mlx")
    return (
        {release: [f"mlx{bounds}"]} if release in PINNED and PINNED[release] not in bounds else {}
    )


def for_imports(
    root: Path, packages: Collection[str], later: Collection[str] = ()
) -> dict[str, Any]:
    """The settings that add these packages to the targets, if those lack any.

    Those that are imported only `later` may be optional, so they count if the project lists them.
    """
    missing, listed = _lacking(packages), requirements.from_dependencies(root)
    missing |= _lacking(later) & {canonicalize_name(Requirement(each).name) for each in listed}
    # The index's, in the URL's place.
    from_urls = sorted(missing.intersection(requirements.from_urls(root)))
    settings: dict[str, Any] = {"requirements": from_urls} if from_urls else {}
    if missing - {*from_urls} and listed:
        settings["project_requirements"] = True
    return settings


def _lacking(packages: Collection[str]) -> set[NormalizedName]:
    foreign = {canonicalize_name(each) for each in packages if each not in sys.stdlib_module_names}
    return foreign - {*map(canonicalize_name, locks.usual_packages())}
