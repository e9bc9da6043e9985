"""Small values for the keys of a config.json, found by the key's name."""

import re
from typing import Any

VOCABULARY = 64
WINDOW = 8

# Sizes, which replace a default or a real model's value. The first match counts. A recurrent
# state is 32 wide because Metal's kernels divide it among 32 threads.
_SIZES = {
    r"vocab_size.*|num_vocab": VOCABULARY,
    r"(.*_)?window(_size|_length)?|attention_chunk_size": WINDOW,
    r"hidden_size|hidden_dim|n_embd|d_model|model_dim|block_dim": 32,
    r".*(d_state|state_size)|linear_(key|value)_head_dim": 32,
    r"index_n_heads": 32,  # With few, the indexer's scores tie at zero.
    r".*(lora|laurel|step)_rank|.*low_rank_dim": 16,
    r"(index|qk)_head_dim|hidden_size_per_layer_input": 16,
    r".*head_dim|.*d_head|kv_channels|hidden_size_per_head": 8,
    r".*(key_value|kv|key)_heads|num_attention_groups": 2,
    # A kernel's input has one value a head. Before mlx 0.32, a kernel whose input has fewer than
    # 8 values in one call and more in the next collides with itself in Metal's cache.
    r"mamba_(n|num)_heads|linear_num_value_heads": 8,
    r".*_heads|n_head": 4,
    r".*(intermediate|latent)_size.*|.*(ffn|moe|expert)_hidden_size|n_inner": 64,
    r"block_ff_dim|share_expert_dim|mamba_d_ssm": 64,
    r".*shared_experts?|n_group|topk_group|num_expert_group|.*n_groups": 1,
    r".*experts_per_tok(en)?|moe_(k|top_?k)|top_k_experts|zero_expert_num": 2,
    r".*_experts": 4,
    r"rotary_dim|mamba_chunk_size|index_topk": 4,
    r"first_k_dense_replace|num_dense_layers": 1,
    r"num_kv_shared_layers": 2,
    r"sliding_window_pattern|(full_attention|no_rope_layer)_interval|layer_group_size": 2,
    r".*_layer_period|.*every_n_layers": 2,
    r".*_layer_offset": 1,
    r"num_nextn_predict_layers|pad_token_id": 0,
    # Trained multipliers can shrink a random model's logits until no fault shows.
    r".*_multiplier|logit_scale|logits_scaling": 1.0,
}

# For a key that must be given, and has no default to fall back on.
_FILLERS: dict[str, Any] = {
    r"time_step_limit": (0.001, 100.0),
    r".*eps(ilon)?": 1e-5,
    r"dim_model_base": 32,
    r".*theta|.*_base(_freq)?": 10000.0,
    r"max_position_embeddings|n_positions|n_ctx|model_max_length|block_size": 2048,
    r".*conv.*": 4,
    r".*expand": 2,
    r".*soft_?cap.*|.*_limit|.*_clip": 30.0,
    r"partial_rotary_factor|rotary_pct": 0.5,
    r"hidden_act": "silu",
    r"scoring_func": "sigmoid",
    r"topk_method": "noaux_tc",
    r"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0},
    r"rope_scaling|quantization": None,
    r"layer_types": ["sliding_attention", "full_attention"],
}

_BY_TYPE: dict[str, Any] = {
    "optional": None,
    "none": None,
    "list": [],
    "dict": {},
    "float": 1.0,
    "int": 1,
}

_LAYER_COUNT = re.compile(r"(num|n)_(hidden_|transformer_)?layers?")


def counts_layers(key: str) -> bool:
    return bool(_LAYER_COUNT.fullmatch(key))


def size_for(key: str) -> Any:
    """None if the key is not a size."""
    return next((size for names, size in _SIZES.items() if re.fullmatch(names, key)), None)


def filler_for(key: str, annotation: str) -> Any:
    if "bool" in annotation:
        return False
    for names, value in _FILLERS.items():
        if re.fullmatch(names, key):
            return value
    return next((value for word, value in _BY_TYPE.items() if word in annotation.lower()), None)
