"""A request in a batch must not see its neighbours: neither their padding nor their caches."""

import functools
import importlib.util
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_lm
import pytest
from mlx_lm.models.cache import BatchRotatingKVCache, load_prompt_cache, save_prompt_cache
from packaging.version import Version

from stopgap_harness.kit import (
    batch_api,
    control,
    control_same,
    expect,
    expect_same,
    inputs,
    require,
    scenario,
    small_model,
    violation,
)
from stopgap_harness.kit.greedy import Steps, decode, difference, tokens_of
from stopgap_harness.kit.greedy_batches import (
    decode_together,
    decode_with_checkpoints,
    has_checkpoints,
)
from stopgap_harness.wire.architectures import RECURRENT

pytestmark = pytest.mark.usefixtures("uncompiled")

SHORT, LONG = [1, 2, 3], list(range(10, 22))

model_of = functools.cache(small_model)


@scenario(
    "checkpoint-isolation",
    faulty_in="==0.31.0",
    links=["https://github.com/ml-explore/mlx-lm/issues/965"],
)
def test_a_checkpoint_is_the_requests_own() -> None:
    """The first of two requests, resumed from its checkpoint, goes on as it does alone."""
    require(has_checkpoints(), "checkpoints", since="0.31.0")
    model, first, second = small_model("qwen3"), [1, 2, 3, 4, 5, 6], [30, 31, 32, 33, 34, 35]

    def resumed(*prompts: list[int]) -> Steps:
        (_, checkpoint), *_ = decode_with_checkpoints(model, list(prompts), tail=2, length=1)
        return decode_together(model, [first[4:]], 4, caches=[checkpoint])[0][0]

    alone = decode(model, first, 4)
    control_same(resumed(first), alone, "with no neighbour")
    found = resumed(first, second)
    is_others = not difference(found, decode(model, second[:4] + first[4:], 4))
    expect_same(found, alone, "it goes on from the other's cache" if is_others else "the reply")


@scenario("checkpoint-own-reply", faulty_in=">=0.31.0,<0.31.2")
def test_leaving_a_checkpoint_does_not_change_the_reply() -> None:
    """A checkpoint two tokens before the end, as ahead of <think>, leaves the reply as it is."""
    require(has_checkpoints(), "checkpoints", since="0.31.0")
    model = small_model("qwen3")
    plain = decode(model, LONG, 3)

    control_same(decode_with_checkpoints(model, [LONG], 1, 3)[0][0], plain, "one before the end")
    expect_same(decode_with_checkpoints(model, [LONG], 2, 3)[0][0], plain)


@scenario("padding-jamba", faulty_in=">=0.30.7")
@inputs(
    "model",
    "gives_the_plain_reply",
    {"trial": "churn", "arch": "jamba"},
    {"trial": "churn", "arch": "jamba", "prompt": 6, "step": 4, "beside": [12, 4]},
    {"trial": "turns", "arch": "jamba"},
)
def test_jamba_ignores_padding() -> None:
    """With jamba, three tokens beside a prompt of twelve give the reply that they give alone."""
    control_same(*beside_and_alone("qwen3"), "qwen3")
    expect_same(*beside_and_alone("jamba"))
    expect_same(*in_chunks("jamba"), "in chunks of 4")
    expect_same(*in_second_turn("jamba"), "in a second turn")


# Before 0.31.2, the Metal kernel does not write the padded positions. They keep whatever the
# memory held, which spoils the reply only if that is no finite number.
@scenario("padding-qwen3-next", faulty_in="==0.31.3", may_fail_in={"metal": "<0.31.2"})
def test_qwen3_next_ignores_padding() -> None:
    """With qwen3_next, a longer prompt in the batch does not change a reply."""
    expect_same(*beside_and_alone("qwen3_next"))


@scenario("padding-granite", faulty_in=">=0.31.2,<0.32.2")
def test_granite_ignores_padding() -> None:
    """With granitemoehybrid, a longer prompt does not change a reply, also in chunked prefill."""
    expect_same(*beside_and_alone("granitemoehybrid"))
    expect_same(*in_chunks("granitemoehybrid"), "in chunks of 4")


@scenario("padding-recurrent", faulty_in=">=0.30.7")
def test_other_recurrent_models_ignore_padding() -> None:
    """With mamba, nemotron_h, rwkv7 and their like, a longer prompt does not change a reply."""
    present = [
        arch
        for arch, since in RECURRENT.items()
        if importlib.util.find_spec(f"mlx_lm.models.{arch}")
        or Version(mlx_lm.__version__) >= Version(since)
    ]
    # A fix may mend only the first of these, in which the padding meets no earlier state.
    ways = (lambda arch: beside_and_alone(arch, SHORT * 2), in_chunks, in_second_turn)
    wrong = [arch for arch in present if any(difference(*way(arch)) for way in ways)]
    expect(wrong, [], "architectures whose reply changes")


@scenario("gemma2-batch-mask", faulty_in=">=0.30.7")
@inputs(
    "model",
    "gives_the_plain_reply",
    {"trial": "churn", "arch": "gemma2"},
    {"trial": "churn", "arch": "gemma2", "beside": [12, 4]},
)
def test_gemma2_gives_each_row_its_own_mask() -> None:
    """With gemma2, a request beside one or two others gets the reply that it gets alone."""
    expect_same(*beside_and_alone("gemma2"))
    try:
        (found, _), *_ = decode_together(model_of("gemma2"), [SHORT, LONG, LONG[:5]], 2)
    except ValueError as error:
        if "broadcast" not in str(error):
            raise
        violation(f"a batch of three raises ValueError: {error}")
    expect_same(found, decode(model_of("gemma2"), SHORT, 2), "in a batch of three")


def in_chunks(arch: str) -> tuple[Steps, Steps]:
    return beside_and_alone(arch, SHORT * 2, step=4)  # The second chunk is the padded one.


def in_second_turn(arch: str) -> tuple[Steps, Steps]:
    model = model_of(arch)
    (reply, cache), (_, other) = decode_together(model, [[5], [6]], 1)
    found = decode_together(model, [SHORT, LONG[:5]], 1, caches=[cache, other])[0][0]
    return found, decode(model, [5, *tokens_of(reply), *SHORT], 1)


def beside_and_alone(arch: str, prompt: list[int] = SHORT, step: int = 2048) -> tuple[Steps, Steps]:
    model = model_of(arch)
    alone = decode(model, prompt, 2)
    unpadded = decode_together(model, [prompt, LONG[: len(prompt)]], 2, step)[0][0]
    control_same(unpadded, alone, f"{arch} beside a prompt of the same length")
    return decode_together(model, [prompt, LONG], 2, step)[0][0], alone


@scenario(
    "batch-window-saved-cache",
    faulty_in=">=0.30.7",
    links=["https://github.com/ml-explore/mlx-lm/issues/1251"],
)
def test_a_batchs_window_can_be_saved(tmp_path: Path) -> None:
    """A BatchRotatingKVCache that was saved and loaded goes on as it would have."""

    def keys_after(cache: Any, *tokens: float) -> Any:
        new = mx.array([tokens, tokens]).reshape(2, 1, -1, 1)
        return cache.update_and_fetch(new, new)[0].flatten().tolist()

    cache, file = BatchRotatingKVCache(4, [0, 0]), str(tmp_path / "cache.safetensors")
    keys_after(cache, 1.0, 2.0, 3.0)
    save_prompt_cache(file, [cache])
    right = keys_after(cache, 4.0)
    control(right == [1, 2, 3, 4] * 2, "the cache itself goes on")
    try:
        expect(keys_after(load_prompt_cache(file)[0], 4.0), right, "the keys after one more token")
    except AttributeError as error:
        violation(f"the loaded cache raises AttributeError: {error}")


@scenario(
    "batch-live-token-list",
    faulty_in=">=0.31.2",
    links=["https://github.com/xorbitsai/inference/issues/5339"],
)
def test_the_tokens_of_an_extracted_cache_stay_as_they_were() -> None:
    """The tokens that extract_cache hands out do not grow, so a prompt cache can evict them."""
    can_extract = hasattr(batch_api.generate.BatchGenerator, "extract_cache")
    require(can_extract, "BatchGenerator.extract_cache", since="0.31.2")
    generator = batch_api.new_generator(model_of("llama"), None, ())
    (uid,) = generator.insert([LONG], max_tokens=[8])
    while not batch_api.step(generator):
        pass
    _, tokens = generator.extract_cache([uid])[uid]
    extracted = list(tokens)
    control(extracted[: len(LONG)] == LONG, "they begin with the prompt")
    batch_api.step(generator)
    generator.close()
    expect(len(tokens), len(extracted), "the number of tokens, one step later")
