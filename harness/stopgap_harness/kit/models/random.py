"""Real architectures, tiny, with random weights. Unlike a scripted model they use their cache."""

from typing import Any

from stopgap_harness.kit.models.scripted import Model
from stopgap_harness.kit.models.small import build_to_run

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
    config = _SMALL | {"model_type": model_type} | settings
    return Model(f"random {model_type}", build_to_run(model_type, config, seed))
