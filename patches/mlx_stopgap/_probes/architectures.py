"""Tiny random models of the architectures that have taken in a batch's padding."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mlx.core as mx
from mlx.utils import tree_map
from mlx_lm.models.cache import BatchKVCache, BatchRotatingKVCache

from .._core.edits import INNERMOST, Edits
from .._shared.compiling import compiled_unless_off
from .batches import batch_on

# Each value with the keys that take it. An architecture ignores the keys that it does not know.
_KEYS = [
    (2048, "max_position_embeddings"),
    (10000.0, "rope_theta"),
    (64, "vocab_size intermediate_size moe_intermediate_size shared_expert_intermediate_size"),
    (64, "shared_intermediate_size ffn_hidden_size expert_ffn_hidden_size"),
    (32, "hidden_size mamba_d_state state_size ssm_state_size"),
    (32, "linear_key_head_dim linear_value_head_dim"),
    (30.0, "logits_soft_cap"),
    (16, "kv_lora_rank q_lora_rank time_step_rank"),
    (16, "a_low_rank_dim v_low_rank_dim gate_low_rank_dim decay_low_rank_dim"),
    (
        8,
        "head_dim mamba_n_heads mamba_d_head mamba_num_heads mamba_head_dim linear_num_value_heads",
    ),
    (8, "qk_rope_head_dim qk_nope_head_dim v_head_dim sliding_window attention_window_size"),
    (4, "num_attention_heads num_experts num_local_experts n_routed_experts"),
    (4, "mamba_d_conv linear_conv_kernel_dim conv_kernel conv1d_width"),
    (2, "num_hidden_layers num_layers num_key_value_heads linear_num_key_heads mamba_expand"),
    (2, "num_experts_per_tok moe_topk zero_expert_num conv_window layer_group_size"),
    (2, "attn_layer_period expert_layer_period full_attention_interval"),
    (1, "attn_layer_offset expert_layer_offset decoder_sparse_step first_k_dense_replace"),
    (1, "mamba_n_groups n_groups n_group topk_group num_shared_experts group_norm_size"),
    (1.0, "embedding_multiplier attention_multiplier residual_multiplier logits_scaling"),
    (1.0, "routed_scaling_factor"),
    (1e-5, "rms_norm_eps layer_norm_epsilon norm_eps"),
    (True, "mla_scale_q_lora mla_scale_kv_lora"),
    (False, "attention_bias use_bias use_conv_bias mamba_conv_bias mamba_proj_bias mlp_bias"),
    (False, "norm_topk_prob linear_allow_neg_eigval tie_word_embeddings"),
]
_COMMON = {key: value for value, keys in _KEYS for key in keys.split()}
CONFIGS: dict[str, dict[str, Any]] = {
    "jamba": {"attn_layer_offset": 0},
    "mamba": {},
    "qwen3_next": {"mlp_only_layers": [], "partial_rotary_factor": 0.5},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "baichuan_m1": {"sliding_window_layers": [0]},
    "bailing_moe_linear": {},
    "longcat_flash_ngram": {"zero_expert_type": "identity"},
    "nemotron_h": {"hybrid_override_pattern": ["M", "*"]},
    "olmo_hybrid": {"num_hidden_layers": 4},
    "recurrent_gemma": {"num_key_value_heads": 1, "block_types": ["recurrent", "attention"]},
    "rwkv7": {"head_dim": 32},
}


def takes_in_padding(arch: str, lengths: list[int], first: list[int] | None = None) -> bool:
    """Call it through `sampling`, as it draws the weights. `first` is each row's first segment."""
    if not importlib.util.find_spec(f"mlx_lm.models.{arch}"):
        return False
    model = _random_model(arch)
    with _uncompiled_layers():
        if first:
            return _differ(*(_in_segments(model, lengths[:rows], first) for rows in (1, 2)))
        return _differ(_two_turns(model, [min(lengths)]), _two_turns(model, lengths))


def attends_to_padding(arch: str, key_heads: int, batches: list[list[int]], slides: bool) -> bool:
    """The same in a prefill and a step, with no recurrent layer. Takes each row's padding."""
    model = _random_model(arch, num_hidden_layers=1, num_key_value_heads=key_heads)

    def last_logits(paddings: list[int]) -> Any:
        cache = [BatchRotatingKVCache(64, paddings) if slides else BatchKVCache(paddings)]
        steps = [1, 2, 3], [4]
        return mx.stack(
            [model(mx.array([each] * len(paddings)), cache=cache)[0, -1] for each in steps]
        )

    with _uncompiled_layers():
        alone = [last_logits(each[:1]) for each in batches]
        try:
            return any(map(_differ, alone, map(last_logits, batches)))
        except ValueError:  # A mask of the wrong shape, since each row runs alone.
            return True


def _random_model(arch: str, **settings: Any) -> Any:
    module = importlib.import_module(f"mlx_lm.models.{arch}")
    config = _COMMON | CONFIGS.get(arch, {}) | {"model_type": arch} | settings
    model = module.Model(module.ModelArgs.from_dict(config))
    model.update(tree_map(_random_like, model.parameters()))
    model.eval()
    return model


def _differ(alone: Any, beside: Any) -> bool:
    return not mx.allclose(alone, beside, rtol=0, atol=2e-3).item()


def _two_turns(model: Any, lengths: list[int]) -> Any:
    """What the shortest row predicts: after a prefill in chunks, and then from its cache."""
    caches, logprobs = [None] * len(lengths), []
    for share in (1, 2):
        with batch_on(model, prefill_step_size=8 // share) as batch:
            for length, cache in zip(lengths, caches, strict=True):
                batch.insert([*range(1, 1 + length // share)], 1, caches=cache)
            responses = sorted(batch.finish(), key=lambda each: each.uid)
        caches = [each.prompt_cache for each in responses]
        logprobs.append(responses[lengths.index(min(lengths))].logprobs)
    return mx.stack(logprobs)


def _in_segments(model: Any, lengths: list[int], first: list[int]) -> Any:
    """What the first row predicts."""
    with batch_on(model) as batch:
        for length, end in zip(lengths, first, strict=False):
            batch.insert_segments([[*range(1, 1 + end)], [*range(1 + end, 1 + length)]])
        return min(batch.finish(), key=lambda each: each.uid).logprobs


def _random_like(old: Any) -> Any:
    noise = mx.random.normal(old.shape)
    return noise / old.shape[-1] ** 0.5 if old.ndim > 1 else 0.5 + noise / 10


@contextmanager
def _uncompiled_layers() -> Iterator[None]:
    """On the CPU, each compiled function would take a second of g++."""
    edits, compiled = Edits(), type(mx.compile(lambda: None))
    try:
        for name, module in list(sys.modules.items()):
            if name.startswith(("mlx_lm.models.", "mlx.nn")):
                for key in [key for key, each in vars(module).items() if type(each) is compiled]:
                    edits.wrap_method(module, key, compiled_unless_off, INNERMOST)
        yield
    finally:
        edits.undo()
