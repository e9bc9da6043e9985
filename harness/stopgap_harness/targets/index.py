"""What the user's package index has of mlx-lm and mlx. uv asks it, and skips yanked releases."""

from collections.abc import Iterator

from packaging.version import Version

from stopgap_harness.errors import OutsideTrouble
from stopgap_harness.targets import locks
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.targets.uv import UvFailed


def latest_release() -> str:
    return _newest("mlx-lm", "", "--refresh-package", "mlx-lm")


def newest_within(package: str, bounds: str) -> str:
    return _newest(package + bounds, "", "--refresh-package", package)


def releases_after_the_pinned() -> list[str]:
    return releases_between(max(PINNED, key=Version), latest_release())


def releases_between(older: str, newer: str, package: str = "mlx-lm") -> list[str]:
    """Those after `older`, up to and with `newer`. Oldest first."""

    def downwards(release: str) -> Iterator[str]:
        while Version(release) > Version(older):
            yield release
            release = _newest(package, below=release)

    return sorted(downwards(newer), key=Version)


def _newest(package: str, below: str, *options: str) -> str:
    # For the newest Python, so that a release is not passed over for needing a newer one.
    python = ("--python-version", locks.PYTHONS[-1])
    try:
        requirement = f"{package}<{below}" if below else package
        pin = locks.resolve([requirement], "", "--no-deps", *python, *options)
    except UvFailed as error:
        message = f"cannot read {package}'s releases from the package index: {error}"
        raise OutsideTrouble(message) from error
    release = pin.strip().partition("==")[2]
    if below and Version(release) >= Version(below):
        raise OutsideTrouble(
            f"uv ignores our bounds on {package}: is there an override in uv.toml?"
        )
    return release
