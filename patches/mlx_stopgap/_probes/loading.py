"""Tiny models that go through mlx-lm's own loader."""

import importlib
import io
import json
import tempfile
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten

_SMALL = {
    **dict.fromkeys(["hidden_size", "intermediate_size", "vocab_size", "head_dim"], 16),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "num_hidden_layers"], 1),
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 256,
}
_THETA = {"rope_theta": 50.0}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
_LLAMA3 = _YARN | {"rope_type": "llama3"}


def _loaded(arch: str, **settings: Any) -> Any:
    """With no stored weights, so it keeps the random ones that it is built with."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(_SMALL | {"model_type": arch} | settings))
        return importlib.import_module("mlx_lm.utils").load_model(Path(folder), strict=False)[0]


def misreads_rope() -> bool:
    def turned(arch: str, **settings: Any) -> Any:
        return _loaded(arch, **settings).layers[0].self_attn.rope(mx.ones((1, 1, 9, 16)))

    def with_yarn(**keys: Any) -> Any:
        return turned("llama", **_THETA, rope_scaling=_YARN | keys)

    def agree(one: Any, other: Any) -> bool:
        return bool(mx.allclose(one, other, atol=1e-4))

    for arch, scaling in (("llama", _LLAMA3), ("qwen2", _YARN), ("gemma", {})):
        flat = turned(arch, **_THETA, rope_scaling=scaling or None)
        if not agree(flat, turned(arch, rope_parameters=_THETA | scaling)):
            return True
    plain = with_yarn()
    return agree(with_yarn(truncate=False), plain) or not agree(with_yarn(mscale=2), plain)


def leaves_lazy_arrays() -> bool:
    for scaling in (_LLAMA3, _YARN):
        rope = _loaded("llama", rope_scaling=scaling).layers[0].self_attn.rope
        arrays = [each for _, each in tree_flatten(dict(rope)) if isinstance(each, mx.array)]
        mx.export_to_dot(graph := io.StringIO(), arrays)
        if "->" in graph.getvalue():
            return True
    return False
