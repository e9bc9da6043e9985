"""One uv environment per target, built on first use and reused after."""

import hashlib
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from stopgap_harness.devices import platform_name
from stopgap_harness.files import cache_folder, write_whole
from stopgap_harness.targets import locks
from stopgap_harness.targets.uv import run_uv


@dataclass(frozen=True)
class Environment:
    release: str
    extra_requirements: Sequence[str] = ()

    @property
    def folder(self) -> Path:
        recipe = [platform_name(), locks.nearest_lock(self.release), *self.extra_requirements]
        digest = hashlib.sha256("\n".join(recipe).encode()).hexdigest()[:12]
        return cache_folder("envs") / f"{self.release}-{digest}"

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def is_ready(self) -> bool:
        # The interpreter is a link, which dangles once its Python is uninstalled.
        return (self.folder / "ready").exists() and self.python.exists()

    def ensure(self) -> Path:
        """Build the environment unless it is ready, and return its interpreter."""
        if not self.is_ready:
            lock = locks.lock_for(self.release, self.extra_requirements)
            with FileLock(f"{self.folder}.lock"):
                if not self.is_ready:  # Another run may have built it while we waited.
                    self._build(lock)
        return self.python

    def _build(self, lock: str) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        run_uv("venv", "--no-project", "--python", _base_python(), self.folder)
        requirements = self.folder / "requirements.txt"
        requirements.write_text(lock)
        # Without bytecode, every worker's `import mlx_lm` takes more than twice as long.
        run_uv("pip", "sync", "--compile-bytecode", "--python", self.python, requirements)
        write_whole(self.folder / "ready", b"")


def _base_python() -> str:
    """This interpreter if it will do; else a version, for uv to find or fetch."""
    version = locks.python_version()
    return sys.executable if sys.version.startswith(f"{version}.") else version
