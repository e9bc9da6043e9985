"""With a sliding window, speculative decoding gives the reply that plain decoding gives."""

from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import Any

import mlx.core as mx
from mlx_lm.generate import speculative_generate_step
from mlx_lm.models.cache import make_prompt_cache

from stopgap_harness.kit import expect
from stopgap_harness.kit.greedy import decode
from stopgap_scenarios.generated._trials import cases, expect_agreement, model_of

MODELS: list[dict[str, Any]] = [
    {"arch": "gemma3_text"},
    {"arch": "olmo3", "layer_types": ["full_attention", "sliding_attention"] * 2},
    {"arch": "qwen3", "max_kv_size": 8},
]


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for model in MODELS:
        for case in cases(chance, "speculation", 12):
            yield model | {
                "draft": case["draft"],
                "drafts": chance.choice([case["drafts"], 5, 9]),
                "prompt": case["prompt"],
                "length": case["length"] + 4,
                "spare": case["spare"],
                "cached": chance.choice([0, 0, 3, 12]),
            }


def observe(
    arch: str,
    draft: float,
    drafts: int,
    prompt: list[int],
    length: int,
    cached: int,
    spare: int = 0,
    max_kv_size: int | None = None,
    layer_types: list[str] | None = None,
) -> None:
    """`cached` tokens are in the caches at the start. `draft` is how unlike the model that is.

    With `spare`, the caller stops early, as at a stop word.
    """
    settings = {"layer_types": tuple(layer_types)} if layer_types else {}
    model, drafter = (model_of(arch, 0, blur, **settings) for blur in (0, draft))

    def cache_of(owner: Any) -> list[Any]:
        cache = make_prompt_cache(owner, max_kv_size)
        if cached:
            decode(owner, [1 + at % 60 for at in range(cached)], 0, prompt_cache=cache)
        return list(cache)

    caches = cache_of(model) + cache_of(drafter)
    options = {"num_draft_tokens": drafts, "prompt_cache": caches}
    steps = speculative_generate_step(
        mx.array(prompt), model, drafter, max_tokens=length + spare, **options
    )
    reply = [step[:2] for step in islice(steps, length if spare else None)]
    steps.close()
    plain = decode(model, prompt, length, prompt_cache=cache_of(model))
    expect_agreement(reply, plain, "the reply")
    # To lack a token is the fault of speculation_caches.
    is_clean = all(layer.offset <= cached + len(prompt) + length for layer in caches)
    expect(is_clean, True, "the caches hold no rejected draft")
