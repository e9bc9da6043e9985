"""Real architectures, tiny, with random weights. Unlike a scripted model they use their cache."""

import importlib
import zlib
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten, tree_unflatten

from stopgap_harness.kit.models import Model

_SMALL = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": False,
}


def random_model(model_type: str = "qwen3", seed: int = 0, **settings: Any) -> Model:
    """Two layers of width 32 over 64 tokens. `settings` are the architecture's config.json keys.

    The weights are drawn outside MLX and by name, so that they are the same in every release.
    """
    architecture = importlib.import_module(f"mlx_lm.models.{model_type}")
    arguments = architecture.ModelArgs.from_dict(_SMALL | {"model_type": model_type} | settings)
    module = architecture.Model(arguments)
    weights = [
        (name, mx.array(_draw(name, value.shape, seed), mx.float32))
        for name, value in tree_flatten(module.parameters())
        if mx.issubdtype(value.dtype, mx.floating)
    ]
    module.update(tree_unflatten(weights))
    module.eval()
    return Model(f"random {model_type}", module)


def _draw(name: str, shape: tuple[int, ...], seed: int) -> Any:
    noise = np.random.default_rng([seed, zlib.crc32(name.encode())]).standard_normal(shape)
    if name.endswith("A_log"):
        return noise / 10 - 2  # A slow decay, so that a recurrent layer's state matters.
    return 1 + noise / 10 if len(shape) < 2 else noise / np.sqrt(shape[-1])
