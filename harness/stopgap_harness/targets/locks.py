"""The exact packages of each target. `python -m` on this module refreshes or checks the locks."""

import argparse
import re
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from stopgap_harness.files import write_whole
from stopgap_harness.targets.releases import PINNED, unknown_release
from stopgap_harness.targets.uv import UvFailed, run_uv

# The Pythons for which every pinned mlx has wheels.
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
OLDEST_MACOS = "14.0"

_FOLDER = Path(__file__).with_name("lockfiles")
# All that a worker needs besides mlx-lm.
_CLIENT = ("pytest", "pytest-benchmark", "openai", "hypothesis")
CLIENT_LOCK = _FOLDER / "client.txt"
# mlx-lm asks for mlx on macOS only, and on Linux mlx brings no back end unless told to.
HARNESS_REQUIREMENTS = ("mlx", "mlx[cpu]; sys_platform == 'linux'", *_CLIENT)


def python_version() -> str:
    """This Python if mlx has wheels for it, else the newest that has."""
    this = f"{sys.version_info.major}.{sys.version_info.minor}"
    return this if this in PYTHONS else PYTHONS[-1]


def lock_file(release: str) -> Path:
    return _FOLDER / f"mlx-lm-{release}.txt"


@cache
def usual_packages() -> list[str]:
    """Those that the newest pinned release's environment has."""
    return re.findall(r"^[\w.-]+", nearest_lock(max(PINNED, key=Version)), re.MULTILINE)


def nearest_lock(release: str) -> str:
    """The release's own lock, else that of the next pinned one, else none."""
    later = [pinned for pinned in PINNED if Version(pinned) >= Version(release)]
    return lock_file(min(later, key=Version)).read_text() if later else ""


def pins_in(lock: str) -> dict[str, str]:
    """The versions by name. Where they differ by Python, those for ours."""
    python = {"python_full_version": f"{python_version()}.0", "sys_platform": "darwin"}
    pins: dict[str, str] = {}
    for each in map(Requirement, re.findall(r"(?m)^[\w.-]+==.*", lock)):
        if each.name not in pins or not each.marker or each.marker.evaluate(python):
            pins[each.name] = str(each.specifier).removeprefix("==")
    return pins


def applies_here(requirement: str) -> bool:
    marker = Requirement(requirement).marker
    return marker is None or marker.evaluate()


def is_mlx(requirement: str) -> bool:
    return canonicalize_name(Requirement(requirement).name) == "mlx"


def resolve_on_mlx(
    mlx_lock: str, requirements: Sequence[str], is_named: bool, *options: str
) -> str:
    """Keeps the lock's mlx unless another is named: a verdict can follow mlx."""
    if is_named:
        return resolve(requirements, mlx_lock, *options)
    (held,) = re.findall(r"^mlx==\S+", mlx_lock, re.MULTILINE)
    try:
        return resolve([*requirements, held], mlx_lock, *options)
    except UvFailed as error:
        resolve(requirements, mlx_lock, *options)  # It raises if the trouble is not with mlx.
        raise UvFailed(
            f"its requirements would move it away from {held}. Narrow them for this target, or "
            f"name another mlx among them. {error}"
        ) from error


def lock_for(release: str, extra_requirements: Sequence[str], bounds: Sequence[str] = ()) -> str:
    if release in PINNED and not extra_requirements:
        return nearest_lock(release)
    wanted = [*_requirements(release), *bounds, *extra_requirements]
    python = ("--python-version", python_version())
    try:
        if extra_requirements:
            is_named = any(map(is_mlx, extra_requirements))
            lock = resolve_on_mlx(lock_for(release, ()), wanted, is_named, *python)
        else:
            lock = resolve(wanted, nearest_lock(release), *python)
    except UvFailed as error:
        if f"there is no version of mlx-lm=={release}" in str(error):
            raise unknown_release(release) from error
        raise
    if f"mlx-lm=={release}" not in lock.split():
        raise UvFailed(f"uv chose another mlx-lm than {release}: is there an override in uv.toml?")
    return lock


def refresh(release: str) -> None:
    wanted = [*_requirements(release), f"mlx=={PINNED[release]}"]
    lock = resolve(wanted, "", "--universal", "--python-version", PYTHONS[0])
    write_whole(lock_file(release), lock.encode())


def refresh_client() -> None:
    lock = resolve(_CLIENT, "", "--universal", "--python-version", PYTHONS[0])
    write_whole(CLIENT_LOCK, lock.encode())


def check_apple_wheels(release: str) -> None:
    """Raise unless each locked package has a wheel for Apple silicon."""
    for python in (PYTHONS[0], PYTHONS[-1]):
        run_uv(
            *("pip", "compile", lock_file(release), "--only-binary", ":all:"),
            *("--python-platform", "aarch64-apple-darwin", "--python-version", python),
            variables={"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS},
        )


def _requirements(release: str) -> list[str]:
    return [f"mlx-lm=={release}", *HARNESS_REQUIREMENTS]


def resolve(requirements: Sequence[str], preferred: str, *options: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        wanted, lock = Path(folder, "wanted.in"), Path(folder, "lock.txt")
        wanted.write_text("\n".join(requirements))
        lock.write_text(preferred)  # uv keeps the versions in its output file where it can.
        run_uv(
            "pip",
            "compile",
            wanted,
            "--output-file",
            lock,
            "--no-header",
            "--no-annotate",
            *options,
        )
        return lock.read_text()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("job", choices=["refresh", "check"])
    job = parser.parse_args().job

    def attend(release: str) -> str:
        try:
            if job == "refresh":
                refresh(release)
            check_apple_wheels(release)
        except UvFailed as error:
            sys.exit(f"mlx-lm {release}: {error}")
        return f"mlx-lm {release}: the lock resolves to wheels for Apple silicon"

    if job == "refresh":
        refresh_client()
    # The time goes into waiting for the index.
    with ThreadPoolExecutor(len(PINNED)) as pool:
        print(*pool.map(attend, PINNED), sep="\n")


if __name__ == "__main__":
    main()
