"""The packages that a source tree runs with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from stopgap_harness.targets import declared, locks
from stopgap_harness.targets.environments import Environment, Locked, folder_for
from stopgap_harness.targets.releases import PINNED


@dataclass(frozen=True)
class Companions(Locked):
    """For requirements that no pinned release's lock meets."""

    requirements: tuple[str, ...]

    @property
    def folder(self) -> Path:
        return folder_for("companions", _newest_lock(), *self.requirements)

    def lock(self) -> str:
        wanted = [*locks.HARNESS_REQUIREMENTS, *declared.ALWAYS, *self.requirements]
        # Wheels only: what a stranger's package builds would stay in uv's cache.
        options = ("--python-version", locks.python_version(), "--only-binary", ":all:")
        is_named = any(map(locks.is_mlx, self.requirements))
        return locks.resolve_on_mlx(_newest_lock(), wanted, is_named, *options)


def companions_for(required: Sequence[str], extra: Sequence[str]) -> Locked:
    """The newest pinned release's environment that will do. What `--with` names wins."""
    overridden = {_name(each) for each in extra}
    wanted = [*(each for each in required if _name(each) not in overridden), *extra]
    for release in sorted(PINNED, key=Version, reverse=True):
        if not _unmet(locks.nearest_lock(release), wanted):
            return Environment(release)
    # Commits with the same unmet requirements share an environment, if it meets their others too.
    shared = Companions(tuple(sorted(_unmet(_newest_lock(), wanted))))
    if shared.is_ready and _unmet((shared.folder / "requirements.txt").read_text(), wanted, False):
        return Companions(tuple(sorted(wanted)))
    return shared


def _unmet(lock: str, wanted: Sequence[str], doubt_extras: bool = True) -> set[str]:
    pins = locks.pins_in(lock)

    def is_met(requirement: Requirement) -> bool:
        version = pins.get(canonicalize_name(requirement.name), "")
        # A lock does not say which extras it holds, but it always has mlx's back end.
        has_extras = doubt_extras and bool(requirement.extras - {"cpu", "sentencepiece"})
        return bool(version) and not has_extras and requirement.specifier.contains(version, True)

    return {each for each in wanted if not is_met(Requirement(each))}


def _name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _newest_lock() -> str:
    return locks.nearest_lock(max(PINNED, key=Version))
