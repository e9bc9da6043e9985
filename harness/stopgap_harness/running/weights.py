"""Turns the value of --model into a folder, downloading it once for all workers."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stopgap_harness.errors import Exit, NoAnswer, UsageError
from stopgap_harness.files import typed_path
from stopgap_harness.running.workspace import Workspace
from stopgap_harness.system.processes import capture
from stopgap_harness.wire.settings import Weights


def is_local(model: str) -> bool:
    return typed_path(model).exists() or model.startswith(("/", ".", "~"))


def local_folder(model: str) -> str:
    """The model's folder, or "" if the name is to be looked up on Hugging Face."""
    if not is_local(model):
        return ""
    path = typed_path(model)
    for pattern in ("config.json", "*.safetensors"):
        if not any(path.glob(pattern)):
            raise UsageError(f"--model {model}: not a model folder, as it has no {pattern}")
    return str(path.resolve())


def locate_weights(weights: Weights, python: Path, workspace: Workspace) -> Weights:
    return replace(weights, folder=local_folder(str(download(weights.name, python, workspace))))


def download(name: str, python: Path, workspace: Workspace, only: Sequence[str] = ()) -> Path:
    scratch = workspace.new_worker_folder()
    command = [str(python), "-m", "stopgap_harness.worker.download", name, *only]
    # This runs none of the target's code, and needs the user's token and proxy.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    variables |= {"PYTHONPATH": str(workspace.library), "PYTHONDONTWRITEBYTECODE": "1"}
    done = capture(command, cwd=scratch, env=variables)
    if done.returncode == 0:
        return Path(done.stdout.splitlines()[-1])
    error = UsageError if done.returncode == Exit.WRONG_CALL else NoAnswer
    cause = done.stderr.strip().rpartition("\n")[2]
    raise error(f"--model {name}: no such folder, and from Hugging Face: {cause}")
