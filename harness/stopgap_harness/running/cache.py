"""What the cache holds, and clearing it out."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stopgap_harness.errors import OutsideTrouble
from stopgap_harness.files import cache_folder
from stopgap_harness.running.ownership import KINDS, is_empty_file, is_ours
from stopgap_harness.running.workspace import remove_abandoned_workspaces
from stopgap_harness.targets.environments import Environment
from stopgap_harness.targets.releases import PINNED


@dataclass(frozen=True)
class Entry:
    kind: str
    name: str
    megabytes: float
    in_use: bool  # By the default run.


def entries() -> list[Entry]:
    pinned = {Environment(release).folder for release in PINNED}
    return [
        Entry(kind, path.name, round(_size(path) / 1e6, 1), path in pinned or kind == "kernels")
        for kind in KINDS
        for path in sorted(cache_folder("").glob(f"{kind}/*"))
        if is_ours(kind, path)
    ]


def prune(everything: bool) -> list[Entry]:
    with _locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
        remove_abandoned_workspaces()
        doomed = [entry for entry in entries() if everything or not entry.in_use]
        for entry in doomed:
            path = cache_folder(entry.kind) / entry.name
            if path.is_dir():
                # Renamed first, so that an interrupt leaves nothing that looks whole.
                shutil.rmtree(path.rename(path.with_name(f".gone-{os.getpid()}")))
            else:
                path.unlink()
            if is_empty_file(lock := Path(f"{path}.lock")):
                lock.unlink()
    return doomed


@contextmanager
def in_use() -> Iterator[None]:
    """While this is held, `prune` refuses to run."""
    with _locked(fcntl.LOCK_SH):
        yield


@contextmanager
def _locked(mode: int) -> Iterator[None]:
    with (cache_folder("") / "in-use.lock").open("a") as file:
        try:
            fcntl.flock(file, mode)
        except BlockingIOError:
            raise OutsideTrouble("a run is using the cache: prune it afterwards") from None
        yield


def _size(path: Path) -> int:
    files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
    return sum(file.lstat().st_size for file in [path, *files])
