"""The config.json that `hunt --model` names."""

from typing import Any

from stopgap_harness import limits
from stopgap_harness.errors import UsageError
from stopgap_harness.files import typed_path
from stopgap_harness.running.weights import download, is_local
from stopgap_harness.running.workspace import Workspace


def real_config(model: str, workspace: Workspace) -> dict[str, Any]:
    """From a file, a folder or Hugging Face. No weights are fetched."""
    is_path = is_local(model) or model.endswith(".json")
    path = typed_path(model) if is_path else download(model, workspace, ["config.json"])
    file = path / "config.json" if path.is_dir() else path
    if not file.is_file():
        raise UsageError(f"--model {model}: there is no file {file}")
    try:
        config = limits.read_json(
            file, "model configuration", parse_float=_finite, parse_constant=_finite
        )
    except ValueError as error:
        raise UsageError(f"--model {model}: {file.name} is not JSON: {error}") from None
    if not (isinstance(config, dict) and isinstance(config.get("model_type"), str)):
        raise UsageError(f"--model {model}: {file.name} has no model_type")
    if (own := config.get("model_file")) is not None:
        raise UsageError(
            f"--model {model}: its architecture is in {own}, and a hunt builds only those of mlx-lm"
        )
    return config


def _finite(number: str) -> float:
    """Real files say Infinity for "no limit", which neither JSON nor a Python literal can."""
    return max(-1e30, min(1e30, float(number)))
