"""Names of mlx-lm releases."""

import re

from packaging.version import InvalidVersion, Version

from mlx_stopgap._core.releases import TESTED
from stopgap_harness.errors import UsageError

# mlx-lm release -> mlx release
PINNED: dict[str, str] = {release: tested.mlx for release, tested in TESTED.items()}

# They run when named, and a report says why they were withdrawn.
YANKED = {"0.31.0": "in a batch, a request could go on from another's prompt cache"}

_PREFIX = re.compile(r"^(mlx[-_]lm\s*)?(==\s*)?", re.IGNORECASE)


def looks_like_release(name: str) -> bool:
    """A commit's hash can be all digits, so a release needs a dot."""
    try:
        parse_release(name)
    except UsageError:
        return False
    return "." in name


def parse_release(name: str) -> str:
    """`0.31.3`, `v0.31.3`, `==0.31.3` and `mlx-lm==0.31.3` all give `0.31.3`."""
    try:
        version = Version(_PREFIX.sub("", name.strip()))
    except InvalidVersion:
        raise unknown_release(name, "is not a release number, git:REF, pr:N or a path") from None
    # Written with three parts, so that 0.32 and 0.32.0 are one target.
    padded = Version(".".join(map(str, _three_parts(version.release))))
    return str(padded if padded == version else version)


def unknown_release(name: str, trouble: str = "is not a published mlx-lm release") -> UsageError:
    numbers = tuple(int(number) for number in re.findall(r"\d{1,9}", name))
    wanted = numbers or max(map(Version, PINNED)).release
    nearest = min(PINNED, key=lambda pinned: abs(_rank(Version(pinned).release) - _rank(wanted)))
    return UsageError(f"{name!r} {trouble}; the nearest pinned release is {nearest}")


def _rank(numbers: tuple[int, ...]) -> int:
    major, minor, micro = _three_parts(numbers)
    return (major * 1000 + minor) * 1000 + micro


def _three_parts(numbers: tuple[int, ...]) -> tuple[int, ...]:
    return (*numbers, 0, 0)[:3]
