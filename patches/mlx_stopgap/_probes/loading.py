"""Tiny models that go through mlx-lm's own loader."""

import importlib
import io
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten

Config = dict[str, Any]

_SMALL = {
    **dict.fromkeys(["hidden_size", "intermediate_size", "vocab_size", "head_dim"], 16),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "num_hidden_layers"], 1),
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 256,
}
_THETA = {"rope_theta": 50.0}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
_LLAMA3 = _YARN | {"rope_type": "llama3"}
# What the architectures below ask for beyond those.
_OTHERS = {
    **dict.fromkeys(["num_experts_per_tok", "num_local_experts", "num_attention_groups"], 1),
    **dict.fromkeys(["shared_intermediate_size", "sliding_window"], 16),
    "moe_layers_enum": "9",
}
_ORIGINAL = "original_max_position_embeddings"


def _loaded(
    arch: str, model_config: Config | None = None, lazy: bool = False, **settings: Any
) -> Any:
    """With no stored weights, so it keeps the random ones that it is built with."""
    with tempfile.TemporaryDirectory() as folder:
        config = _SMALL | _OTHERS | {"model_type": arch} | settings
        Path(folder, "config.json").write_text(json.dumps(config))
        load_model = importlib.import_module("mlx_lm.utils").load_model
        return load_model(Path(folder), lazy, strict=False, model_config=model_config)[0]


def _spellings() -> Iterator[tuple[str, Config, Config]]:
    """An architecture, with its settings as mlx-lm reads them, and as they may be written too."""
    for arch, scaling in (("llama", _LLAMA3), ("qwen2", _YARN), ("gemma", {})):
        yield (
            arch,
            _THETA | {"rope_scaling": scaling or None},
            {"rope_parameters": _THETA | scaling},
        )
    half, yarn = {"partial_rotary_factor": 0.5}, _THETA | {"rope_scaling": _YARN}
    yield "phi", _THETA | half, {"rope_parameters": _THETA | half}
    yield "minimax", _THETA | {"rotary_dim": 8}, {"rope_parameters": _THETA | half}
    by_layer = {"full_attention": {"rope_theta": 9.0}, "sliding_attention": _THETA}
    sliding = {"layer_types": ["sliding_attention"], "sliding_window_pattern": 2}
    yield (
        "gemma3_text",
        sliding | {"rope_local_base_freq": 50.0},
        sliding | {"rope_parameters": by_layer},
    )
    yield "step3p5", sliding | _THETA, sliding | {"rope_parameters": by_layer}
    scaled = _YARN | {"llama_4_scaling_beta": 0.1}
    yield "ministral3", {"rope_parameters": _THETA | scaled}, _THETA | {"rope_scaling": scaled}
    for keys in ({"mscale": 2}, {"factor": None}, {"beta_fast": None}):
        yield "llama", yarn, _THETA | {"rope_scaling": _YARN | keys}
    whole, unsaid = ({"rope_scaling": _YARN | {_ORIGINAL: length}} for length in (256, None))
    yield "llama", whole, unsaid
    callers = {"model_config": _THETA | {"rope_scaling": None}}
    yield "llama", _THETA, {"rope_parameters": _YARN | {"rope_theta": 9.0}} | callers


def misreads_rope() -> bool:
    def turned(arch: str, settings: Config) -> Any:
        return _loaded(arch, **settings).layers[0].self_attn.rope(mx.ones((1, 1, 9, 16)))

    def agree(arch: str, plain: Config, written: Config) -> bool:
        right = turned(arch, plain)
        try:
            return bool(mx.allclose(right, turned(arch, written), atol=1e-4))
        except (KeyError, TypeError):  # For a null, or a key that it misses.
            return False

    rounded, exact = (_THETA | {"rope_scaling": _YARN | {"truncate": t}} for t in (True, False))
    if not all(agree(*each) for each in _spellings()) or agree("llama", rounded, exact):
        return True
    # A server may build the layer itself.
    make = importlib.import_module("mlx_lm.models.rope_utils").initialize_rope
    unsaid = {key: value for key, value in _YARN.items() if key != _ORIGINAL}
    told, untold = (
        make(16, 50.0, False, each, 64)(mx.ones((1, 1, 9, 16))) for each in (_YARN, unsaid)
    )
    return not mx.allclose(told, untold, atol=1e-4)


def leaves_lazy_arrays() -> bool:
    models = [
        _loaded("llama", rope_scaling=_LLAMA3),
        _loaded("llama", lazy=True, rope_scaling=_YARN),
    ]
    if any(_is_lazy(dict(each.layers[0].self_attn.rope)) for each in models):
        return True
    adapted = [
        _adapted(kind, lazy) for kind, lazy in (("lora", True), ("dora", False), ("full", False))
    ]
    return any(_is_lazy(each.parameters()) for each in adapted)


def _adapted(kind: str, lazy: bool) -> Any:
    model, layer = _loaded("llama", lazy=lazy), "self_attn.q_proj"
    mx.eval(model.parameters())
    lora = {"rank": 2, "scale": 1.0, "dropout": 0.0, "keys": [layer]}
    settings = {"fine_tune_type": kind, "num_layers": 1, "lora_parameters": lora}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "adapter_config.json").write_text(json.dumps(settings))
        name, width = ("weight", 16) if kind == "full" else ("lora_a", 2)
        weights = {f"model.layers.0.{layer}.{name}": mx.ones((16, width))}
        mx.save_safetensors(f"{folder}/adapters.safetensors", weights)
        return importlib.import_module("mlx_lm.utils").load_adapters(model, folder)


def _is_lazy(tree: Any) -> bool:
    arrays = [each for _, each in tree_flatten(tree) if isinstance(each, mx.array)]
    mx.export_to_dot(graph := io.StringIO(), arrays)
    return "->" in graph.getvalue()
