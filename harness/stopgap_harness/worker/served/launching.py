"""Starts a project's server by its own command, away from the user's home and the network."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from stopgap_harness.wire.serving import Watching
from stopgap_harness.worker.device import memory_bytes

_STARTUP = "stopgap_harness.worker.served.startup"
_HOOK = f"from {_STARTUP} import start\nstart(__file__)\n"
_SCRIPT = """
import pkgutil, sys
if __name__ == "__main__":
    sys.exit(pkgutil.resolve_name({entry!r})())
"""
_SYSCTL = """
case "$*" in
    *memsize*) echo {memory} ;;
    *brand_string*) echo cpu ;;
    *) exit 1 ;;
esac
"""
_PROFILE = """
case "$*" in
    *-json*) echo '{{"SPHardwareDataType": [{{"physical_memory": "{size}"}}]}}' ;;
    *) printf 'Chip: cpu\\nMemory: {size}\\n' ;;
esac
"""
_OFFLINE = ("TRANSFORMERS_OFFLINE", "PIP_NO_INDEX", "UV_OFFLINE", "DO_NOT_TRACK", "NO_COLOR")


def launch(
    command: Sequence[str], root: str, scripts: Mapping[str, str], watching: Watching, bytecode: str
) -> subprocess.Popen[bytes]:
    """It shares the worker's log and its process group."""
    folder = Path(watching.events)
    home, programs, hooks = (folder / name for name in ("home", "bin", "hooks"))
    # To list the models in the hub's cache raises if that folder is missing.
    for each in (home / ".cache/huggingface/hub", programs, hooks):
        each.mkdir(parents=True)
    (hooks / "sitecustomize.py").write_text(_HOOK)
    _write_programs(programs, scripts, marks_scripts=bool(watching.following))
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("STOPGAP_", "XDG_"))}
    variables |= watching.to_environment() | dict.fromkeys(_OFFLINE, "1")
    variables |= {
        "HOME": str(home),
        "PATH": _joined(programs, Path(sys.executable).parent, os.environ.get("PATH", os.defpath)),
        "PYTHONPATH": _joined(hooks, os.environ["PYTHONPATH"], *watching.folders[1:]),
        "PYTHONPYCACHEPREFIX": bytecode,
    }
    return subprocess.Popen(command, cwd=root, env=variables, stdin=subprocess.DEVNULL)


def _write_programs(folder: Path, scripts: Mapping[str, str], marks_scripts: bool) -> None:
    python = shlex.quote(sys.executable)
    by_the_loader = f'case "$1" in *.py) exec {python} -m {_STARTUP} "$@" ;; esac\n'
    starting = f'{by_the_loader * marks_scripts}exec {python} "$@"\n'
    texts = dict.fromkeys(("python", "python3"), starting)
    for name, entry in scripts.items():
        script = folder / f"{Path(name).name}-script.py"
        script.write_text(_SCRIPT.format(entry=entry.partition("[")[0].replace(" ", "")))
        texts[Path(name).name] = f'exec {python} {shlex.quote(str(script))} "$@"\n'
    if sys.platform == "linux":
        memory = memory_bytes()
        texts["sysctl"] = _SYSCTL.format(memory=memory)
        texts["system_profiler"] = _PROFILE.format(size=f"{memory // 2**30} GB")
        texts["vm_stat"] = f"echo 'Pages free: {memory // 2 // 16384}.'\n"
    for name, text in texts.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}")
        (folder / name).chmod(0o700)


def _joined(*paths: str | Path) -> str:
    return os.pathsep.join(map(str, paths))
