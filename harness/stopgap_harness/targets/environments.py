"""uv environments, built on first use and reused after."""

import hashlib
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from mlx_stopgap._core.catalog import PATCHES
from stopgap_harness.errors import OutsideTrouble
from stopgap_harness.files import cache_folder, write_whole
from stopgap_harness.records.targets import Target
from stopgap_harness.system.machine import platform_name
from stopgap_harness.system.processes import capture
from stopgap_harness.targets import declared, locks, sources, wheels
from stopgap_harness.targets.installed import Stamp, files_of_mlx_lm, stamp_of
from stopgap_harness.targets.uv import run_uv
from stopgap_harness.wire.jobs import Setup

# Workers of a project's tests write no bytecode, and would compile these each time.
_WRITE_BYTECODE = "import gc; gc.disable(); import pytest, mlx_lm.server"


class Testable(ABC):
    """Something to run scenarios on, and the interpreter that its workers get."""

    @property
    @abstractmethod
    def id(self) -> str: ...

    @property
    @abstractmethod
    def python(self) -> Path: ...

    @property
    @abstractmethod
    def is_ready(self) -> bool: ...

    @abstractmethod
    def ensure(self) -> Path:
        """Make it ready, and return its interpreter."""

    @abstractmethod
    def describe(self, device: str) -> Target:
        """What is known before a worker has started."""

    @abstractmethod
    def code(self) -> Path:
        """A folder that holds its `mlx_lm`."""

    @property
    def downloads(self) -> str:
        """What `ensure` fetches."""
        size = self.environment.size if self.environment else 0
        return f"the packages of mlx-lm {self.id}" + (f", {size / 1e6:,.0f} MB" if size else "")

    @property
    def environment(self) -> "Locked | None":
        """Its packages, if they are ours to install."""
        return None

    @property
    def is_published(self) -> bool:
        """Whether all of its code is released. Only then may others use what it compiles."""
        return False

    def remarks(self) -> list[str]:
        """How it differs from what was asked for."""
        return []

    def setup(self) -> Setup:
        return Setup()

    def variables(self) -> dict[str, str]:
        return {}


class OnPackages(Testable):
    """Code that runs in an environment which it does not define itself."""

    @property
    @abstractmethod
    def environment(self) -> "Locked": ...

    @property
    def python(self) -> Path:
        return self.environment.python

    @property
    def is_ready(self) -> bool:
        return self.environment.is_ready

    def ensure(self) -> Path:
        return self.environment.ensure()


class Locked(ABC):
    """An environment of ours."""

    @property
    @abstractmethod
    def folder(self) -> Path: ...

    @abstractmethod
    def lock(self) -> str: ...

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def is_ready(self) -> bool:
        # The interpreter is a link, which dangles once its Python is uninstalled.
        return (self.folder / "ready").exists() and self.python.exists()

    @property
    def base_python(self) -> str:
        """This interpreter if it will do; else a version, for uv to find or fetch."""
        version = locks.python_version()
        return sys.executable if sys.version.startswith(f"{version}.") else version

    @property
    def size(self) -> int:
        """Of the download, in bytes, with nothing in uv's cache."""
        return wheels.size_of(self.lock())

    def install(self, requirements: Path) -> None:
        run_uv("pip", "sync", "--python", self.python, requirements)

    def ensure(self) -> Path:
        if not self.is_ready:
            lock = self.lock()
            with FileLock(f"{self.folder}.lock"):
                if not self.is_ready:  # Another run may have built it while we waited.
                    self._build(lock)
        return self.python

    @contextmanager
    def unedited(self) -> Iterator[None]:
        """Workers refuse edits to mlx-lm, but cannot stop a program that they start."""

        def stamps() -> set[tuple[Path, Stamp | None]]:
            return {(file, stamp_of(file)) for file in files_of_mlx_lm(self.folder)}

        before = stamps()
        try:
            yield
        finally:
            if edited := before ^ stamps():
                (self.folder / "ready").unlink(missing_ok=True)  # So that it is built anew.
                raise OutsideTrouble(
                    f"your code has edited mlx-lm's {min(file.name for file, _ in edited)} on "
                    "disk, so nothing can be compared with unpatched mlx-lm. Switch that edit off"
                )

    def _build(self, lock: str) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        run_uv("venv", "--no-project", "--python", self.base_python, self.folder)
        requirements = self.folder / "requirements.txt"
        requirements.write_text(lock)
        self.install(requirements)
        # uv may link them to its cache, through which an edit would reach the user's environments.
        for file in files_of_mlx_lm(self.folder):
            write_whole(file, file.read_bytes())
        # Bytecode halves each import. Compiling all of it would take four times as long as this.
        capture([self.python, "-I", "-c", _WRITE_BYTECODE], cwd=self.folder)
        write_whole(self.folder / "ready", b"")


@dataclass(frozen=True)
class Environment(Locked, Testable):
    """A published release."""

    release: str
    extra_requirements: Sequence[str] = ()
    own_requirements: Sequence[str] = ()  # A project's. They can differ between a run's targets.

    @property
    def added(self) -> list[str]:
        return [*self.own_requirements, *self.extra_requirements]

    @property
    def id(self) -> str:
        return self.release

    @property
    def folder(self) -> Path:
        # The heading keeps out environments from before mlx was held in place.
        added = ["added:", *self.added] if self.added else []
        return folder_for(self.release, locks.nearest_lock(self.release), *added)

    @property
    def environment(self) -> Locked:
        return self

    @property
    def is_published(self) -> bool:
        return not any("@" in each for each in self.added)  # As in `name @ URL`.

    def lock(self) -> str:
        if not self.added:
            return locks.lock_for(self.release, ())
        # mlx-lm states its bounds on mlx for macOS only, so elsewhere uv would not keep to them.
        bounds = [each for each in declared.requirements(self.code()) if locks.is_mlx(each)]
        return locks.lock_for(self.release, self.added, bounds)

    def code(self) -> Path:
        return sources.of_release(self.release)

    def setup(self) -> Setup:
        return Setup(release=self.release)

    def describe(self, device: str) -> Target:
        patches = [patch for patch in PATCHES.values() if patch.package == "mlx-lm"]
        return Target(
            id=self.release,
            mlx_lm=self.release,
            device=device,
            platform=platform_name(),
            gates_on=tuple(patch.id for patch in patches if patch.gate_is_on(self.release)),
            extra_requirements=tuple(self.extra_requirements),
        )


def folder_for(name: str, *recipe: str) -> Path:
    digest = hashlib.sha256("\n".join([platform_name(), *recipe]).encode()).hexdigest()[:12]
    return cache_folder("envs") / f"{name}-{digest}"


def write_record(folder: Path, name: str, version: str) -> None:
    """For a package whose code is on the path, and which may ask for its own version."""
    record = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    record.mkdir(exist_ok=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
