"""What the names in an architecture's `ModelArgs` do not tell. Lists are for four layers."""

from typing import Any

_ROPE = {"rope_type": "default", "rope_theta": 10000.0}
_SCALED = {"factor": 2.0, "original_max_position_embeddings": 1024}
_BY_LAYER = {"rope_parameters": {"sliding_attention": _ROPE, "full_attention": _ROPE}}
_MISTRAL = {"rope_parameters": _ROPE | _SCALED | {"llama_4_scaling_beta": 0.1}}
_KDA = {"kda_layers": [1, 3], "num_heads": 8, "head_dim": 32, "short_conv_kernel_size": 4}
_ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"] * 2}
_LONGCAT = {"mla_scale_q_lora": True, "mla_scale_kv_lora": True, "zero_expert_type": "identity"}

OVERRIDES: dict[str, dict[str, Any]] = {
    "baichuan_m1": {"conv_window": 2, "sliding_window_layers": [0, 2]},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 8, "rope_theta": 10000.0},
        "ffn_config": {"ffn_hidden_size": 64, "moe_num_experts": 4, "moe_top_k": 2},
    },
    "deepseek_v2": {"rope_scaling": {"type": "yarn"} | _SCALED},
    "deepseek_v41": {"head_dim": 32, "o_groups": 2, "hc_sinkhorn_iters": 2},
    "exaone4": {"sliding_window_pattern": "LG"},
    "exaone_moe": {"is_moe_layer": [False, True] * 2},
    "gemma3n": _ALTERNATING | {"activation_sparsity_pattern": [0.0] * 4, "altup_num_inputs": 2},
    "gemma4": _ALTERNATING,
    "gemma4_text": _ALTERNATING,
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "hunyuan": {"rope_scaling": {"type": "dynamic", "alpha": 1.0, "factor": 1.0}},
    "kimi_k3": {"linear_attn_config": _KDA},
    "kimi_linear": {"linear_attn_config": _KDA},
    "laguna": _ALTERNATING | {"sliding_window": 8},
    "lille-130m": {"n_embd": 64},
    "llama4": {"num_experts_per_tok": 1},
    "llama4_text": {"no_rope_layers": [1, 0] * 2},
    "longcat_flash": _LONGCAT,
    "longcat_flash_ngram": _LONGCAT,
    "mamba2": {"num_heads": 8},
    "mellum": _BY_LAYER,
    "mimo_v2_flash": {"hybrid_layer_pattern": [0, 1] * 2, "moe_layer_freq": [0, 1] * 2},
    "minicpm3": {"rope_scaling": _SCALED},
    "ministral3": _MISTRAL,
    "mistral4": _MISTRAL,
    "muse_spark": {"num_shared_experts": 0, "layer_rope_theta": [10000.0] * 4},
    "nemotron-nas": {
        "block_configs": [{"attention": {"n_heads_in_group": 2}, "ffn": {"ffn_mult": 1.0}}] * 4
    },
    "nemotron_h": {"hybrid_override_pattern": ["M", "-", "*", "M"]},
    "openelm": {"num_query_heads": [4] * 4, "num_kv_heads": [2] * 4, "ffn_multipliers": [2] * 4},
    "phi": {"partial_rotary_factor": 0.5},
    "phi3small": {"vocab_size": 100352},  # It writes to fixed places in the logits.
    "plamo": {"n_shared_head": 4},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "num_key_value_heads": 1},
    "rwkv7": {"head_dim": 32},  # Its Metal kernel divides a head among 32 threads.
    "spark2_5": _BY_LAYER,
}
