"""llama4 attends within chunks, and its cache drops the chunks that are behind it."""

from typing import Any

import pytest
from mlx_lm.models.cache import can_trim_prompt_cache, make_prompt_cache, trim_prompt_cache

from stopgap_harness.kit import control_same, expect_same, inputs, scenario, small_model
from stopgap_harness.kit.checks import NotApplicable
from stopgap_harness.kit.greedy import Steps, decode, full_pass, new_store, tokens_of

pytestmark = pytest.mark.usefixtures("uncompiled")

LONG = [1 + at % 60 for at in range(520)]
OTHER = [61, 62, 63]


@scenario(
    "chunked-cache-live-tokens",
    faulty_in="<0.32.0",
    links=["https://github.com/ml-explore/mlx-lm/pull/1673"],
)
def test_the_cache_keeps_the_current_chunk() -> None:
    """With chunks of 8, decoding equals a pass with no cache."""
    control_same(*cached_and_not(small_model("llama4", attention_chunk_size=1024)), "in one chunk")
    expect_same(*cached_and_not(small_model("llama4", attention_chunk_size=8)))


@scenario("prompt-cache-slid-chunk", faulty_in=">=0.30.7")
@inputs(
    "model",
    "gives_the_plain_reply",
    {"trial": "fetch", "arch": "llama4", "prompt": 20, "cut": 12},
    {"trial": "trim", "arch": "llama4", "prompt": 17, "cut": 4},
    {"trial": "speculation", "arch": "llama4", "warm": 20, "length": 6},
)
def test_a_stored_cache_is_not_reused_for_tokens_that_it_dropped() -> None:
    """After 520 stored tokens in chunks of 256, a prompt that shares 6 equals a cold run."""
    model, prompt = small_model("llama4", attention_chunk_size=256), LONG[:6] + OTHER

    def after_storing(model: Any, stored: list[int]) -> Steps:
        store = new_store()
        store.insert_cache("model", stored, filled(model, stored))
        cache, rest = store.fetch_nearest_cache("model", prompt)
        return decode(model, rest, 3, prompt_cache=cache)

    cold = decode(model, prompt, 3)
    control_same(after_storing(model, LONG[:20]), cold, "after 20 stored tokens")
    expect_same(after_storing(model, LONG), cold)


@scenario("prompt-cache-slid-trim", faulty_in=">=0.30.7")
def test_a_cache_that_says_it_can_be_trimmed_can() -> None:
    """A server's own store, which trims such a cache where mlx-lm allows it, equals a cold run."""
    model = small_model("llama4", attention_chunk_size=256)

    def warm_and_cold(stored: list[int], shared: int) -> tuple[Steps, Steps]:
        cold, cache = decode(model, stored[:shared] + OTHER, 2), filled(model, stored)
        if not can_trim_prompt_cache(cache):
            return cold, cold
        trim_prompt_cache(cache, len(stored) - shared)
        return decode(model, OTHER, 2, prompt_cache=cache), cold

    control_same(*warm_and_cold(LONG[:20], shared=6), "after 20 stored tokens")
    # The cache still holds token 300, but no longer the start of its chunk.
    expect_same(*warm_and_cold(LONG, shared=300))


@scenario("prompt-cache-exact-trim")
def test_a_trim_within_the_chunk_is_made() -> None:
    """After 520 tokens in chunks of 256, trimming the last 3 equals a cold run."""
    model = small_model("llama4", attention_chunk_size=256)
    cache = filled(model, LONG)

    if not trim_prompt_cache(cache, 3):
        raise NotApplicable("this mlx-lm trims no cache that has dropped tokens")
    expect_same(decode(model, OTHER, 2, prompt_cache=cache), decode(model, LONG[:-3] + OTHER, 2))


def cached_and_not(model: Any) -> tuple[Steps, Steps]:
    reply = decode(model, [1, 2, 3, 4, 5], 6)
    return reply, full_pass(model, [1, 2, 3, 4, 5], tokens_of(reply))


def filled(model: Any, tokens: list[int]) -> Any:
    cache = make_prompt_cache(model)
    decode(model, tokens, 0, prompt_cache=cache)
    return cache
