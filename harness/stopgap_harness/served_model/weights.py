"""A table of next tokens as a real llama.

Its attention and MLP write nothing, so the embedding of the last token reaches the head untouched,
and the head holds the table.
"""

import math
from array import array
from collections import Counter
from collections.abc import Mapping
from typing import Any

Successors = Mapping[int, Mapping[int, float]]
Tensor = tuple[tuple[int, ...], "array[float]"]

_UNLISTED_LOGIT = -40.0
_MLP_SIZE = 8


def scripted_llama(
    successors: Successors, size: int, head_size: int, otherwise: Mapping[int, float]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Its configuration and its weights, for `size` tokens. `otherwise` follows unlisted ones."""
    codes = _codes_for(successors)
    needed = 1 + max(dimension for code in codes.values() for dimension in code)
    width = math.ceil(needed / head_size) * head_size
    embedding, head = _filled(0, size, width), _filled(_UNLISTED_LOGIT, size, width)
    for last in range(size):
        for dimension in codes.get(last, (0,)):
            embedding[1][last * width + dimension] = 1
            for token, probability in successors.get(last, otherwise).items():
                logit = math.log(probability) if probability else -math.inf
                head[1][token * width + dimension] = logit
    idle = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (head_size, width),
        "self_attn.k_proj": (head_size, width),
        "self_attn.v_proj": (head_size, width),
        "self_attn.o_proj": (width, head_size),
        "mlp.gate_proj": (_MLP_SIZE, width),
        "mlp.up_proj": (_MLP_SIZE, width),
        "mlp.down_proj": (width, _MLP_SIZE),
    }
    config = {
        "model_type": "llama",
        "vocab_size": size,
        "hidden_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "head_dim": head_size,
        "intermediate_size": _MLP_SIZE,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-12,
        "tie_word_embeddings": False,
    }
    return config, {
        "model.embed_tokens.weight": embedding,
        **{f"model.layers.0.{name}.weight": _filled(0, *shape) for name, shape in idle.items()},
        # The norm scales a one-hot vector by the root of its length.
        "model.norm.weight": _filled(width**-0.5, width),
        "lm_head.weight": head,
    }


def _codes_for(successors: Successors) -> dict[int, tuple[int, ...]]:
    """The dimensions that each token's embedding sets. Unlisted tokens share dimension 0.

    A token that is the only way to its sure successor gets a row and a column of a grid, and the
    head asks for both. That keeps a long script's model narrow, and so fast.
    """
    ways_to = Counter(token for following in successors.values() for token in following)
    links = [last for last, to in successors.items() if [ways_to[token] for token in to] == [1]]
    side = math.isqrt(len(links)) + 1
    grid = {last: (1 + n // side, 1 + side + n % side) for n, last in enumerate(links)}
    others = [last for last in successors if last not in grid]
    return {**grid, **{last: (1 + 2 * side + n,) for n, last in enumerate(others)}}


def _filled(value: float, *shape: int) -> Tensor:
    return shape, array("f", [value]) * math.prod(shape)
