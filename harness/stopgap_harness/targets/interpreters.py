"""An interpreter of the user's as a target. Nothing is installed in it or written near it."""

import json
import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from stopgap_harness.errors import UsageError
from stopgap_harness.files import cache_folder, write_whole
from stopgap_harness.records.targets import Target
from stopgap_harness.system.credentials import harmless_variables
from stopgap_harness.system.machine import platform_name
from stopgap_harness.targets import declared, locks
from stopgap_harness.targets.environments import Testable, folder_for
from stopgap_harness.targets.uv import run_uv
from stopgap_harness.wire.jobs import Setup

_INQUIRY = """
import importlib.util, json, sys, sysconfig
spec = importlib.util.find_spec("mlx_lm")
print(json.dumps([sys.version_info[:2], sysconfig.get_config_var("SOABI"), spec and spec.origin]))
"""


@dataclass(frozen=True)
class Interpreter(Testable):
    path: Path
    abi: str
    source: Path

    @classmethod
    def at(cls, path: Path) -> "Interpreter":
        path = path.absolute()  # Not resolved: a virtual environment's Python is a link out of it.
        if not re.match("python|pypy", path.name, re.IGNORECASE):
            raise UsageError(f"{path} is not named like a Python interpreter")
        for folder in filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
            if Path(folder, "mlx_lm").is_dir():
                raise UsageError(f"PYTHONPATH puts {folder} first: give that folder as the target")
        try:
            command = [str(path), "-B", "-c", _INQUIRY]
            said = subprocess.check_output(
                command, cwd="/", env=harmless_variables(), stderr=subprocess.DEVNULL, timeout=60
            )
            version, abi, origin = json.loads(said.splitlines()[-1])
        except (IndexError, OSError, ValueError, subprocess.SubprocessError):
            raise UsageError(f"{path} does not run as a Python interpreter") from None
        if version < [3, 11]:
            raise UsageError(
                f"{path} is Python {version[0]}.{version[1]}, and 3.11 or newer is needed"
            )
        if not origin:
            raise UsageError(f"{path} has no mlx-lm")
        return cls(path, abi, Path(origin).parents[1])

    @property
    def id(self) -> str:
        return str(self.path)

    @property
    def python(self) -> Path:
        return self.path

    @property
    def tools(self) -> Path:
        """pytest, Hypothesis and the HTTP client for this Python, in a folder of ours."""
        return folder_for("tools", self.abi, locks.CLIENT_LOCK.read_text())

    @property
    def is_ready(self) -> bool:
        return (self.tools / "ready").exists()

    def ensure(self) -> Path:
        with FileLock(f"{self.tools}.lock"):
            if not self.is_ready:
                into = ("--python", self._write_launcher(), "--target", self.tools)
                run_uv("pip", "install", *into, "--reinstall", "-r", locks.CLIENT_LOCK)
                write_whole(self.tools / "ready", b"")
        return self.path

    def _write_launcher(self) -> Path:
        """uv starts the interpreter to learn its platform, and would pass all its variables on."""
        variables = [f"{name}={value}" for name, value in harmless_variables().items()]
        # Through a shell, since `env` would take a path with "=" in it for a variable.
        command = ["env", "-i", *variables, "/bin/sh", "-c", 'exec "$0" "$@"', str(self.path)]
        launcher = self.tools / "launcher" / "python"
        launcher.parent.mkdir(parents=True, exist_ok=True)
        write_whole(launcher, os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))
        launcher.chmod(0o700)
        return launcher

    def setup(self) -> Setup:
        return Setup(
            tools=str(self.tools), bytecode=str(cache_folder("bytecode")), home=str(self.source)
        )

    def code(self) -> Path:
        return self.source

    def describe(self, device: str) -> Target:
        label = declared.version_label(self.source)
        commit = None
        for origin in self.source.glob("mlx_lm-*.dist-info/direct_url.json"):
            commit = json.loads(origin.read_bytes()).get("vcs_info", {}).get("commit_id")
        return Target(
            self.id, label, device, platform_name(), (), commit=commit, kind="interpreter"
        )
