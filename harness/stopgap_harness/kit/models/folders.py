"""Stores a tiny model as a checkpoint is stored, for mlx-lm's own loader to read."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm import utils

Weights = dict[str, mx.array]


def _as_torch_has_them(weights: Weights) -> Weights:
    def is_convolution(name: str) -> bool:
        return "conv" in name and weights[name].ndim == 3

    return {name: w.moveaxis(1, 2) if is_convolution(name) else w for name, w in weights.items()}


# What published checkpoints differ in, and a model's `sanitize` acts on.
LAYOUTS: dict[str, Callable[[Weights], Weights]] = {
    "converted": lambda weights: weights,
    "with a head for more tokens": lambda weights: weights | {"mtp.fc.weight": mx.zeros((2, 2))},
    "with torch's convolutions": _as_torch_has_them,
}
ADAPTERS = ("lora", "dora", "full")


def store(folder: Path, config: dict[str, Any], built: Any, layout: str = "converted") -> None:
    (folder / "config.json").write_text(json.dumps(config))
    weights = LAYOUTS[layout](dict(tree_flatten(built.parameters())))
    mx.save_safetensors(f"{folder}/model.safetensors", weights)


def loaded(config: dict[str, Any], built: Any, layout: str = "converted") -> Any:
    """The model that mlx-lm loads from a folder with this configuration and those weights."""
    with tempfile.TemporaryDirectory() as folder:
        store(Path(folder), config, built, layout)
        return utils.load_model(Path(folder), strict=layout == "converted")[0]


def loaded_to_serve(config: dict[str, Any], built: Any, adapter: str | None, is_lazy: bool) -> Any:
    """As `mlx_lm.load` does it. Whoever asks for lazy weights evaluates the large ones."""
    with tempfile.TemporaryDirectory() as folder:
        store(Path(folder), config, built)
        model, _ = utils.load_model(Path(folder), lazy=is_lazy)
        mx.eval(model.parameters())
        if adapter:
            _store_adapter(Path(folder), built, adapter)
            mx.random.seed(0)  # The adapter's file has only some of its weights.
            model = utils.load_adapters(model, folder)
        if is_lazy and adapter == "full":
            mx.eval(model.parameters())
        model.eval()
        return model


def _store_adapter(folder: Path, built: Any, kind: str) -> None:
    lora = {"rank": 2, "scale": 1.0, "dropout": 0.0, "keys": ["self_attn.q_proj"]}
    settings = {"fine_tune_type": kind, "num_layers": 1, "lora_parameters": lora}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    *_, (name, weight) = (e for e in tree_flatten(built.parameters()) if "q_proj.weight" in e[0])
    changed = (
        {name.replace("weight", "lora_b"): weight[:, :2].T} if kind != "full" else {name: -weight}
    )
    mx.save_safetensors(f"{folder}/adapters.safetensors", changed)
