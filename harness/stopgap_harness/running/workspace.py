"""A run's private scratch space, and the surroundings that its workers see."""

import fcntl
import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import mlx_stopgap
import stopgap_harness
import stopgap_scenarios
from stopgap_harness.files import cache_folder, write_whole
from stopgap_harness.system.credentials import harmless_variables
from stopgap_harness.system.machine import platform_name
from stopgap_harness.wire.devices import FULL_PRECISION
from stopgap_harness.wire.jobs import Setup

# Of the harmless variables, those that would change which patches apply or hide a fault.
_FOREIGN_SETTINGS = ("MLX_STOPGAP_", "MLX_DISABLE_COMPILE")
_CLAIM = "workspace.lock"
_CONTENT = rf"{_CLAIM}|library|kernels|served|worker-\w{{8}}"


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def library(self) -> Path:
        """A copy of our three packages. Where they are installed, workers would see the host's."""
        return self.root / "library"

    def kernels_of(self, target_id: str) -> Path:
        """Those that only this target gets, and only in this run."""
        return self.root / "kernels" / hashlib.sha256(os.fsencode(target_id)).hexdigest()

    @property
    def served(self) -> Path:
        """For the tiny models and the bytecode of a project's server."""
        return self.root / "served"

    @property
    def patches(self) -> Path:
        return self.library / mlx_stopgap.__name__

    def scenario_file(self, name: str) -> Path:
        return self.library / stopgap_scenarios.__name__ / name

    def new_worker_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="worker-", dir=self.root))

    def variables(self, worker_folder: Path, setup: Setup | None = None) -> dict[str, str]:
        setup, inherited = setup or Setup(), harmless_variables()
        variables = {k: v for k, v in inherited.items() if not k.startswith(_FOREIGN_SETTINGS)}
        if setup.bytecode:
            variables["PYTHONPYCACHEPREFIX"] = setup.bytecode
        variables |= {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self.library), setup.source])),
            "PYTHONUNBUFFERED": "1",
            "PYTHONUTF8": "1",
            "PYTHONFAULTHANDLER": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            # Or a request that names an unknown model would go to the hub.
            "HF_HUB_OFFLINE": "1",
            "HF_MODULES_CACHE": str(worker_folder / "modules"),  # For a tokenizer's own code.
            "TMPDIR": str(worker_folder),
            **FULL_PRECISION,
        }
        if sys.platform == "linux" and not shutil.which("g++"):
            variables["MLX_DISABLE_COMPILE"] = "1"
        return variables


@contextmanager
def new_workspace() -> Iterator[Workspace]:
    remove_abandoned_workspaces()
    with (
        tempfile.TemporaryDirectory(prefix="stopgap-", ignore_cleanup_errors=True) as root,
        Path(root, "claiming").open("w") as claim,
    ):
        # A free lock marks a workspace as abandoned, so the file gets its name once it is locked.
        fcntl.flock(claim, fcntl.LOCK_EX)
        Path(claim.name).rename(Path(root, _CLAIM))
        workspace = Workspace(Path(root).resolve())
        for package in (mlx_stopgap, stopgap_harness, stopgap_scenarios):
            shutil.copytree(
                package.__path__[0],
                workspace.library / package.__name__,
                # With their bytecode, but not the drafts of it that another process is writing.
                ignore=shutil.ignore_patterns("*.pyc.*"),
            )
        yield workspace


def remove_abandoned_workspaces() -> None:
    """A run that is killed cannot remove its own."""
    for folder in Path(tempfile.gettempdir()).glob("stopgap-????????"):
        with suppress(OSError):  # It is in use, or is no workspace.
            is_ours = all(re.fullmatch(_CONTENT, each.name) for each in folder.iterdir())
            if is_ours and folder.lstat().st_uid == os.getuid():
                with (folder / _CLAIM).open("r+") as claim:
                    fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)


# On the CPU, MLX builds each kernel in place under TMPDIR, where a second process could load it
# half written and a killed one could leave it so. Workers therefore get links, and only one that
# ended by itself gives new kernels back.
def lend_kernels(
    worker_folder: Path, mlx_version: str | None = None, apart: Path | None = None
) -> None:
    """A worker whose kernels are kept `apart` gets copies: it could write through a link."""
    own = Path("mlx", str(mlx_version))
    for store in filter(Path.is_dir, filter(None, [_shared_kernels(), apart])):
        part = own if (store / own).is_dir() else Path()  # All would be hundreds of links.
        shutil.copytree(
            store / part,
            worker_folder / part,
            copy_function=shutil.copyfile if apart else os.symlink,
            dirs_exist_ok=True,
            ignore=shutil.ignore_patterns(".*"),
        )


def keep_kernels(worker_folder: Path, apart: Path | None = None) -> None:
    shared = _shared_kernels()
    for kernel in worker_folder.glob("mlx/**/*.so"):
        name = kernel.relative_to(worker_folder)
        kept = (apart or shared) / name
        if not (kept.exists() or (shared / name).exists()):
            kept.parent.mkdir(parents=True, exist_ok=True)
            write_whole(kept, kernel.read_bytes())


def _shared_kernels() -> Path:
    return cache_folder("kernels") / platform_name()
