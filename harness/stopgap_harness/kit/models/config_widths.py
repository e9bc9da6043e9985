"""Widens a small configuration until its cache can be quantized, in groups of 32 values."""

import re
from contextlib import suppress
from typing import Any

from mlx_lm.models.cache import make_prompt_cache

from stopgap_harness.kit.greedy import decode
from stopgap_harness.kit.models.configs import Config
from stopgap_harness.kit.models.small import Unfit, checked
from stopgap_harness.kit.models.weights import build

GROUP = 32

_HEADS = r"(?!mamba|linear|ssm|qk_head).*head_dim|kv_lora_rank|kv_channels|hidden_size_per_head"
_WIDTH = r"hidden_size|hidden_dim|n_embd|d_model|model_dim|block_dim"
_COUNTS = r"(?!mamba|linear|index).*(_heads|_groups)|n_head"
# Where a head's size is not a key, it is the width over the number of heads.
_ATTEMPTS = [{_HEADS: GROUP}, {_HEADS: GROUP, _WIDTH: 4 * GROUP}, {_HEADS: GROUP, _COUNTS: 1}]


def widened(arch: str, config: Config) -> Config:
    for sizes in _ATTEMPTS:
        with suppress(Exception):
            if _fits_groups(arch, wide := _with(sizes, "", config)):
                return checked(arch, wide)
    raise Unfit(f"its cache could not be made {GROUP} values wide")


def _with(sizes: dict[str, int], key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with(sizes, name, each) for name, each in value.items()}
    if type(value) is not int or not value:
        return value
    return next((size for keys, size in sizes.items() if re.fullmatch(keys, key)), value)


def _fits_groups(arch: str, config: Config) -> bool:
    model = build(arch, config)
    decode(model, [1], 1, prompt_cache=(cache := make_prompt_cache(model)))
    parts = [part for layer in cache for part in getattr(layer, "caches", [layer])]
    arrays = [getattr(part, name, None) for part in parts for name in ("keys", "values")]
    return all(each.shape[-1] % GROUP == 0 for each in arrays if each is not None)
