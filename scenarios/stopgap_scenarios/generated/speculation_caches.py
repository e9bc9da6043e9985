"""However speculative decoding ends, the caches of model and draft hold the whole reply."""

from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import Any

import mlx.core as mx
from mlx_lm.generate import speculative_generate_step
from mlx_lm.models.cache import make_prompt_cache

from stopgap_harness.kit import expect
from stopgap_harness.kit.greedy import decode, tokens_of
from stopgap_scenarios.generated._trials import cases, expect_agreement, model_of

# In afm7, layers share their caches.
MODELS: list[dict[str, Any]] = [
    {"arch": "qwen3"},
    {"arch": "qwen3", "quantized_from": 0},
    {"arch": "qwen3", "quantized_from": 9},
    {"arch": "afm7"},
]


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for model in MODELS:
        for case in cases(chance, "speculation", 12):
            yield model | case | {"drafts": chance.choice([case["drafts"]] * 3 + [0, 6])}


def observe(
    arch: str,
    draft: float,
    drafts: int,
    prompt: list[int],
    length: int,
    spare: int,
    quantized_from: int | None = None,
) -> None:
    """With `spare`, the caller stops early, as at a stop word."""
    settings = {} if quantized_from is None else {"head_dim": 64}
    model, drafter = (model_of(arch, 0, blur, **settings) for blur in (0, draft))
    cache = make_prompt_cache(model) + make_prompt_cache(drafter)
    options = {"num_draft_tokens": drafts, "prompt_cache": cache, "max_tokens": length + spare}
    if quantized_from is not None:
        options |= {"kv_bits": 8, "quantized_kv_start": quantized_from}
    steps = speculative_generate_step(mx.array(prompt), model, drafter, **options)
    held = prompt + tokens_of([step[:2] for step in islice(steps, length if spare else None)])
    steps.close()
    expect([layer.offset for layer in cache], [len(held)] * len(cache), "tokens in each cache")
    if arch == "qwen3" and quantized_from is None:  # Rounding would blur the others.
        warm = decode(model, [1], 2, prompt_cache=cache[: len(cache) // 2])
        expect_agreement(warm, decode(model, [*held, 1], 2), "the next turn")
