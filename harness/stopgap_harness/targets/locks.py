"""The exact packages of each target. `python -m` on this module refreshes or checks the locks."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from stopgap_harness.files import write_whole
from stopgap_harness.targets.releases import PINNED, unknown_release
from stopgap_harness.targets.uv import UvFailed, run_uv

# The Pythons for which every pinned mlx has wheels.
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
OLDEST_MACOS = "14.0"

_FOLDER = Path(__file__).with_name("lockfiles")


def lock_file(release: str) -> Path:
    return _FOLDER / f"mlx-lm-{release}.txt"


def nearest_lock(release: str) -> str:
    """The release's own lock, else that of the next pinned one, else none."""
    later = [pinned for pinned in PINNED if Version(pinned) >= Version(release)]
    return lock_file(min(later, key=Version)).read_text() if later else ""


def lock_for(release: str, extra_requirements: Sequence[str]) -> str:
    if release in PINNED and not extra_requirements:
        return nearest_lock(release)
    try:
        return _resolve([*_requirements(release), *extra_requirements], nearest_lock(release))
    except UvFailed as error:
        if f"there is no version of mlx-lm=={release}" in str(error):
            raise unknown_release(release) from error
        raise


def refresh(release: str) -> None:
    lock = _resolve([*_requirements(release), f"mlx=={PINNED[release]}"], preferred="")
    write_whole(lock_file(release), lock.encode())


def check_apple_wheels(release: str) -> None:
    """Raise unless each locked package has a wheel for Apple silicon, under each Python."""
    for python in PYTHONS:
        run_uv(
            *("pip", "compile", lock_file(release), "--only-binary", ":all:"),
            *("--python-platform", "aarch64-apple-darwin", "--python-version", python),
            variables={"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS},
        )


def _requirements(release: str) -> list[str]:
    # mlx-lm asks for mlx on macOS only, and on Linux mlx brings no back end unless told to.
    mlx = ["mlx", "mlx[cpu]; sys_platform == 'linux'"]
    return [f"mlx-lm=={release}", *mlx, "pytest", "hypothesis"]


def _resolve(requirements: Sequence[str], preferred: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        wanted, lock = Path(folder, "wanted.in"), Path(folder, "lock.txt")
        wanted.write_text("\n".join(requirements))
        lock.write_text(preferred)  # uv keeps the versions in its output file where it can.
        run_uv(
            *("pip", "compile", wanted, "--output-file", lock, "--universal"),
            *("--python-version", PYTHONS[0], "--no-header", "--no-annotate"),
        )
        return lock.read_text()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("job", choices=["refresh", "check"])
    job = parser.parse_args().job
    for release in PINNED:
        try:
            if job == "refresh":
                refresh(release)
            check_apple_wheels(release)
        except UvFailed as error:
            sys.exit(f"mlx-lm {release}: {error}")
        print(f"mlx-lm {release}: the lock resolves to wheels for Apple silicon")


if __name__ == "__main__":
    main()
