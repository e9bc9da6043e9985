"""Digests of all that a result can depend on. One that misses something makes a verdict stale."""

import hashlib
import json
import os
import platform
import re
import shutil
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path

from stopgap_harness.running.workspace import Workspace
from stopgap_harness.system.credentials import harmless_variables
from stopgap_harness.system.processes import capture
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.installed import stamp_of, stamps_in

# These parts of the harness only read results, or belong to commands whose own are not kept.
_ONLY_READERS = {"cli", "reports", "judging", "tracking", "adoption", "audit"}
_ONLY_READERS |= {"compare", "hunt", "bench", "upgrading"}
_OF_THE_CHIP = re.compile(r"^(?:model name|flags|Features|CPU part)\s*:.*", re.MULTILINE)


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()


class Digests:
    """Of the workspace's copy of our code, which is the one that workers run."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._of_folder = cache(_content_of_folder)
        self._of_installed = cache(lambda environment: digest_of(stamps_in(environment)))

    @cached_property
    def common(self) -> str:
        """The harness, and the machine with its compiler and the variables that workers get."""
        parts = (self._workspace.library / "stopgap_harness").iterdir()
        harness = [f for part in parts if part.name not in _ONLY_READERS for f in _files_in(part)]
        machine = platform.platform(), _chip(), _compiler(), harmless_variables()
        return digest_of(_content_of(harness, self._workspace.library), machine)

    def of_target(self, target: Testable) -> str:
        """An environment can be edited, so its name is not enough."""
        environment = target.python.parents[1]
        installed = self._of_installed(environment), stamp_of(target.python.resolve())
        sources = [target.setup().source, *environment.glob("lib/*/site-packages")]
        code = [self._of_folder(Path(each, "mlx_lm")) for each in sources if each]
        return digest_of(target.id, target.python, target.setup(), installed, code)

    def of_scenarios(self, files: Iterable[str]) -> str:
        folder = self._workspace.scenario_file("")
        others = {*folder.glob("test_*.py")} - {*map(Path, files)}
        return _content_of(_without_unnamed(folder, others), folder)

    def of_patches(self, only: str | None = None) -> str:
        """With `only`, of that one patch and of all helpers."""
        folder = self._workspace.patches
        own = folder / f"{only}.py".replace("-", "_")
        others = {*folder.glob("[!_]*.py")} - {own} if own.is_file() else set()
        listing = folder / "_core" / "catalog.py"  # It names them all.
        return _content_of(_without_unnamed(folder, others, listing), folder)


def _without_unnamed(folder: Path, optional: set[Path], listing: Path | None = None) -> set[Path]:
    """The folder's files, less those `optional` modules that no other of them could import."""
    files = added = {*_files_in(folder)} - optional
    while added:
        text = b"\n".join(file.read_bytes() for file in added - {listing})
        added = {file for file in optional - files if file.stem.encode() in text}
        files = files | added
    return files


def _files_in(path: Path) -> list[Path]:
    found = [path, *path.rglob("*")]
    return [each for each in found if "__pycache__" not in each.parts and each.is_file()]


def _content_of(files: Iterable[Path], root: Path) -> str:
    hashes = {str(f.relative_to(root)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}
    return digest_of(hashes)


def _content_of_folder(folder: Path) -> str:
    return _content_of(_files_in(folder), folder)


def _chip() -> list[str]:
    if (facts := Path("/proc/cpuinfo")).exists():
        return sorted(set(_OF_THE_CHIP.findall(facts.read_text())))
    return [capture(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], cwd=Path("/")).stdout]


def _compiler() -> list[object]:
    """MLX builds its CPU kernels with g++. A wrapper may stand before the real one."""
    folders = os.environ.get("PATH", "").split(os.pathsep)
    found = filter(None, (shutil.which("g++", path=each) for each in folders))
    return [(os.path.realpath(each), stamp_of(each)) for each in found]
