"""Speculative decoding must not show: neither in the reply, nor in the cache that it leaves."""

import copy
import math
from typing import Any

import mlx.core as mx
import pytest
from mlx_lm.generate import speculative_generate_step
from mlx_lm.models.cache import make_prompt_cache
from mlx_lm.sample_utils import make_logits_processors

from stopgap_harness.kit import (
    control,
    control_same,
    expect,
    expect_same,
    inputs,
    scenario,
    small_model,
    violation,
)
from stopgap_harness.kit.greedy import Steps, decode, speculate, tokens_of
from stopgap_harness.kit.models import reciting

pytestmark = pytest.mark.usefixtures("uncompiled")

PROMPT = [1, 2, 3, 4]
UNRELATED, SIMILAR = 100, 0.2


@scenario("speculative-sliding-window", faulty_in=">=0.30.7")
@inputs(
    "model",
    "gives_the_plain_reply",
    {"trial": "speculation", "arch": "gemma3_text", "length": 10},
    {"trial": "speculation", "arch": "olmo3", "prompt": 7, "length": 6, "draft": 0.2},
    {"trial": "speculation", "arch": "gemma3_text", "warm": 6, "prompt": 1, "length": 4},
)
def test_drafts_are_taken_back_from_a_full_window() -> None:
    """With gemma3's window of 8 and an unrelated draft, the reply equals plain greedy decoding."""
    qwen3, draft = small_model("qwen3"), small_model("qwen3", blur=UNRELATED)
    control_same(speculate(qwen3, draft, PROMPT, 12)[0], decode(qwen3, PROMPT, 12), "qwen3")
    model = small_model("gemma3_text", sliding_window=8)
    control_same(speculate(model, draft, [1], 3)[0], decode(model, [1], 3), "inside the window")

    expect_same(speculate(model, draft, PROMPT, 12)[0], decode(model, PROMPT, 12))


@scenario("speculative-sliding-drafts", faulty_in=">=0.30.7")
def test_any_number_of_drafts_is_taken_back() -> None:
    """Past the window, speculation equals plain with a draft that slides too and is often right."""
    model, draft = small_model("gemma3_text"), small_model("gemma3_text", blur=SIMILAR)
    prompt = list(range(1, 20))
    plain = decode(model, prompt, 12)
    control_same(speculate(model, model, [1], 3)[0], decode(model, [1], 3), "inside the window")

    for drafts in (1, 4):
        expect_same(speculate(model, draft, prompt, 12, drafts)[0], plain, f"{drafts} at a time")


@scenario("speculative-sliding-full", faulty_in=">=0.30.7")
def test_the_next_turn_starts_from_a_full_window() -> None:
    """Speculation from a cache whose window is already full equals plain decoding."""
    model, draft = small_model("gemma3_text"), small_model("qwen3")
    expect_same(*after_a_turn(model, draft, list(range(1, 20))))


@scenario("speculative-sliding-max-kv", faulty_in=">=0.30.7")
@inputs("model", "gives_the_plain_reply", {"trial": "speculation", "max_kv_size": 8, "length": 10})
def test_a_cache_of_limited_size() -> None:
    """With a cache from max_kv_size, speculation equals plain decoding with such a cache."""
    model, draft = small_model("qwen3"), small_model("qwen3", blur=SIMILAR)

    def speculative_and_plain(length: int) -> tuple[Steps, Steps]:
        cache = make_prompt_cache(model, max_kv_size=8) + make_prompt_cache(draft)
        return run(model, draft, [1], length, cache), decode(model, [1], length, max_kv_size=8)

    control_same(*speculative_and_plain(3), "before the cache is full")
    expect_same(*speculative_and_plain(14))


@scenario("speculative-slid-chunk")
def test_speculation_goes_on_past_a_chunk() -> None:
    """With llama4, speculation from a cache that has dropped a chunk equals plain decoding."""
    model, draft = small_model("llama4", attention_chunk_size=256), small_model("qwen3")
    expect_same(*after_a_turn(model, draft, [1 + at % 60 for at in range(520)]))


@scenario("speculative-cache-length", faulty_in=">=0.30.7")
@inputs(
    "model",
    "leaves_whole_caches",
    {"trial": "speculation", "draft": 100},
    {"trial": "speculation", "draft": 0, "length": 3, "spare": 3},
    {"trial": "speculation", "quantized_from": 0, "length": 6},
)
def test_the_cache_holds_the_whole_reply() -> None:
    """Going on from the cache that speculation leaves equals a cold run."""
    model, draft = small_model("qwen3"), small_model("qwen3", blur=UNRELATED)
    cache = make_prompt_cache(model)
    plain = decode(model, PROMPT, 5, prompt_cache=cache)
    control_same(*warm_and_cold(model, cache, plain), "after plain decoding")

    reply, cache = speculate(model, draft, PROMPT, 5)

    control_same(reply, plain, "the reply itself")
    expect_same(*warm_and_cold(model, cache, reply), "the next turn")


@scenario("speculative-cache-stopped", faulty_in=">=0.30.7")
def test_the_cache_is_whole_wherever_the_reply_is_stopped() -> None:
    """Wherever a stop word ends a speculative reply, the model's and draft's caches hold it all."""
    model = small_model("qwen3")
    for length in (1, 2, 3, 4):  # The draft is always right: two of its tokens, then one more.
        cache = make_prompt_cache(model) + make_prompt_cache(model)
        reply = run(model, model, PROMPT, length, cache, limit=50)

        control_same(reply, decode(model, PROMPT, length), "the reply itself")
        for whose, half in (("model", cache[:2]), ("draft", cache[2:])):
            what = f"the {whose}'s next turn after {length} tokens"
            expect_same(*warm_and_cold(model, half, reply), what)


@scenario("speculative-cache-quantized", faulty_in=">=0.30.7")
def test_the_caller_gets_the_quantized_cache() -> None:
    """A cache that is quantized during speculation holds the whole reply."""
    model = small_model("qwen3", head_dim=64)
    options = {"kv_bits": 8, "quantized_kv_start": 0}
    right = make_prompt_cache(model)
    plain = decode(model, PROMPT, 6, prompt_cache=right, **options)
    cache = make_prompt_cache(model) + make_prompt_cache(model)

    reply = run(model, model, PROMPT, 6, cache, **options)

    # Rounding to 8 bits can magnify a last-digit difference, so only the lengths are compared.
    control(len(reply) == len(plain) and right[0].offset == 10, "plain decoding leaves 10 tokens")
    expect([layer.offset for layer in cache], [10] * 4, "tokens in each layer's cache")


@scenario("speculative-cache-split", faulty_in=">=0.30.7")
def test_model_and_draft_each_get_their_own_caches() -> None:
    """With afm7, whose layers share caches, speculation from a given cache equals plain."""
    model, draft = small_model("afm7"), small_model("afm7", blur=UNRELATED)
    plain = decode(model, [1], 3)
    control_same(run(model, draft, [1], 3, cache=None), plain, "with no cache given")

    try:
        reply, _ = speculate(model, draft, [1], 3)
    except IndexError as error:
        violation(f"the draft is left without its caches: IndexError: {error}")
    expect_same(reply, plain)


def run(
    model: Any,
    draft: Any,
    prompt: list[int],
    length: int,
    cache: Any,
    limit: int = 0,
    **options: Any,
) -> Steps:
    steps = speculative_generate_step(
        mx.array(prompt), model, draft, max_tokens=limit or length, prompt_cache=cache, **options
    )
    reply = [next(steps)[:2] for _ in range(length)]
    steps.close()
    return reply


def after_a_turn(model: Any, draft: Any, prompt: list[int]) -> tuple[Steps, Steps]:
    """Speculate from caches that hold all of the prompt but its last token; and decode plainly."""
    plain = decode(model, prompt, 6)
    own, drafts = map(make_prompt_cache, (model, draft))
    for each, cache in ((model, own), (draft, drafts)):
        decode(each, prompt[:-1], 0, prompt_cache=cache)
    spare = copy.deepcopy(own)
    control_same(decode(model, prompt[-1:], 6, prompt_cache=spare), plain, "with no draft")
    try:
        return run(model, draft, prompt[-1:], 6, own + drafts), plain
    except ValueError as error:
        if "trimmable" not in str(error):
            raise
        violation(f"mlx-lm refuses a cache that it has filled itself: {error}")


def warm_and_cold(model: Any, cache: Any, reply: Steps) -> tuple[Steps, Steps]:
    cold = decode(model, [*PROMPT, *tokens_of(reply), 9], 2)
    return decode(model, [9], 2, prompt_cache=cache), cold


@scenario("speculative-penalty-context", faulty_in=">=0.31.2")
def test_a_penalty_sees_the_prompt_with_a_draft_too() -> None:
    """With a draft model, a repetition penalty counts the prompt's tokens, as it does without."""
    model = reciting.Model(reciting.ModelArgs(vocab_size=256, eos_token_id=[0]))
    steps = [{ord("p"): math.exp(4), ord("q"): math.exp(3)}] * 9
    prompt = list(f"p{reciting.prompt_for(steps)}".encode())
    penalty = {"logits_processors": make_logits_processors(repetition_penalty=2.0)}
    unpenalised, _ = speculate(model, model, prompt, 3)
    control(bytes(tokens_of(unpenalised)) == b"ppp", "with no penalty, it says the likelier token")
    reply, _ = speculate(model, model, prompt, 3, **penalty)
    expect(bytes(tokens_of(reply)).decode(), "qpp", "the reply after a prompt that has a p")
