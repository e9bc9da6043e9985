"""What the user's package index has of mlx-lm. uv asks it, and passes over yanked releases."""

from collections.abc import Iterator

from packaging.version import Version

from stopgap_harness.errors import NoAnswer
from stopgap_harness.targets import locks
from stopgap_harness.targets.uv import UvFailed


def latest_release() -> str:
    return _newest("mlx-lm", "--refresh-package", "mlx-lm")


def releases_between(older: str, newer: str) -> list[str]:
    """Those after `older`, up to and with `newer`. Oldest first."""

    def downwards(release: str) -> Iterator[str]:
        while Version(release) > Version(older):
            yield release
            release = _newest(f"mlx-lm<{release}")

    return sorted(downwards(newer), key=Version)


def _newest(requirement: str, *options: str) -> str:
    # For the newest Python, so that a release is not passed over for needing a newer one.
    python = ("--python-version", locks.PYTHONS[-1])
    try:
        pin = locks.resolve([requirement], "", "--no-deps", *python, *options)
    except UvFailed as error:
        raise NoAnswer(f"cannot read mlx-lm's releases from the package index: {error}") from error
    release = pin.strip().partition("==")[2]
    if "<" in requirement and Version(release) >= Version(requirement.partition("<")[2]):
        raise NoAnswer("uv ignores our bounds on mlx-lm: is there an override in uv.toml?")
    return release
