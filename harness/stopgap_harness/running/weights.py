"""Turns the value of --model into a folder, downloading it once for all workers."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from stopgap_harness.errors import Exit, OutsideTrouble, UsageError
from stopgap_harness.files import typed_path
from stopgap_harness.running.model_code import SETTINGS, refuse_own_code
from stopgap_harness.running.workspace import Workspace
from stopgap_harness.system.processes import capture
from stopgap_harness.targets import locks
from stopgap_harness.targets.environments import Locked, folder_for
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.wire.settings import Weights

# What mlx-lm itself downloads, but for code.
_FILES = (
    *("model*.safetensors", "*.json", "*.jsonl", "*.jinja", "*.txt"),
    *("tokenizer.model", "tiktoken.model", "*.tiktoken"),
)


class _HubClient(Locked):
    """It gets the user's token and proxy, so no target ever runs in it or adds to it."""

    _versions = locks.lock_file(max(PINNED, key=Version))

    @property
    def folder(self) -> Path:
        return folder_for("hub", self._versions.read_text())

    def lock(self) -> str:
        python = ("--python-version", locks.python_version())
        return locks.resolve(["huggingface-hub"], self._versions.read_text(), *python)


def is_local(model: str) -> bool:
    return typed_path(model).exists() or model.startswith(("/", ".", "~"))


def local_folder(model: str, is_trusted: bool) -> str:
    """The model's folder, or "" if the name is to be looked up on Hugging Face."""
    if not is_local(model):
        return ""
    path = typed_path(model)
    for pattern in ("config.json", "*.safetensors"):
        if not any(path.glob(pattern)):
            raise UsageError(f"--model {model}: not a model folder, as it has no {pattern}")
    if not is_trusted:
        refuse_own_code(model, path)
    return str(path.resolve())


def locate_weights(weights: Weights, workspace: Workspace) -> Weights:
    name, is_trusted = weights.name, weights.trust_remote_code
    if not is_trusted:  # Before gigabytes are fetched in vain.
        refuse_own_code(name, download(name, workspace, SETTINGS))
    folder = download(name, workspace, [*_FILES, "*.py"] if is_trusted else _FILES)
    return replace(weights, folder=local_folder(str(folder), is_trusted))


def download(name: str, workspace: Workspace, files: Sequence[str]) -> Path:
    scratch = workspace.new_worker_folder()
    command = [str(_HubClient().ensure()), "-m", "stopgap_harness.worker.download", name, *files]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    variables |= {"PYTHONPATH": str(workspace.library), "PYTHONDONTWRITEBYTECODE": "1"}
    done = capture(command, cwd=scratch, env=variables)
    if done.returncode == 0:
        return Path(done.stdout.splitlines()[-1])
    error = UsageError if done.returncode == Exit.WRONG_CALL else OutsideTrouble
    cause = done.stderr.strip().rpartition("\n")[2]
    raise error(f"--model {name}: no such folder, and from Hugging Face: {cause}")
