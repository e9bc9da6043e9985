"""The patches for caches and speculation, on generated cases and as callers use them."""

import copy
import functools

import mlx.core as mx
import pytest
from hypothesis import given, settings
from mlx_lm.generate import speculative_generate_step, stream_generate
from mlx_lm.models import cache as caches
from mlx_lm.utils import load_tokenizer

import mlx_stopgap
from mlx_stopgap.padding_jamba import SOUND_FROM
from stopgap_harness.kit import small_model
from stopgap_harness.kit.greedy import decode, difference, new_store, tokens_of
from stopgap_harness.kit.greedy_batches import decode_together
from stopgap_harness.kit.trials.outcomes import outcome_of
from stopgap_harness.kit.workloads.model import hunted
from stopgap_harness.served_model.folder import write_model

pytestmark = [pytest.mark.on("==0.31.1", "==0.32.2"), pytest.mark.usefixtures("uncompiled")]


@pytest.fixture(autouse=True)
def _patched(_stock_again):
    mlx_stopgap.apply()


@pytest.mark.parametrize(
    ("arch", "trial"), [("gemma3_text", "speculation"), ("jamba", "churn"), ("mamba", "turns")]
)
def test_generated_cases_agree(arch, trial):
    models = functools.cache(functools.partial(small_model, arch, 0))

    @settings(max_examples=15)
    @given(hunted(trial))
    def check(arguments):
        assert outcome_of(trial, arguments, models).kind == "agrees"

    check()


def test_a_chat_speculates_turn_after_turn_past_the_window(tmp_path):
    model, draft = small_model("gemma3_text"), small_model("gemma3_text", blur=0.2)
    tokenizer = load_tokenizer(write_model(tmp_path))
    cache = caches.make_prompt_cache(model) + caches.make_prompt_cache(draft)
    history, accepted = [], 0
    for turn in ([1, 2, 3, 4, 5, 6], [7, 8], [9]):
        options = {"max_tokens": 6, "draft_model": draft, "prompt_cache": cache}
        responses = list(stream_generate(model, tokenizer, turn, **options))
        reply = [(each.token, each.logprobs) for each in responses]
        assert difference(reply, decode(model, history + turn, len(reply))) == ""
        history += turn + tokens_of(reply)
        accepted += sum(each.from_draft for each in responses[2:])
    assert [layer.offset for layer in cache] == [len(history)] * 4
    assert accepted, "it has fallen back on plain decoding"


def test_between_steps_a_cache_is_mlx_lms_own():
    model = small_model("gemma3_text")
    cache = caches.make_prompt_cache(model) + caches.make_prompt_cache(model)
    fields = set(vars(cache[0]))
    steps = speculative_generate_step(mx.array([1] * 12), model, model, prompt_cache=cache)
    next(steps)
    copied = copy.deepcopy(cache[0])
    assert (type(copied), set(vars(copied))) == (caches.RotatingKVCache, fields)
    assert not copied.is_trimmable()


@pytest.mark.on(">=0.32")
def test_a_slid_chunk_is_still_trimmed_where_that_is_exact():
    model, prompt = small_model("llama4"), list(range(1, 21))
    cache = caches.make_prompt_cache(model)
    decode(model, prompt, 0, prompt_cache=cache)

    assert caches.trim_prompt_cache(cache, 5) == 0
    assert caches.trim_prompt_cache(cache, 4) == 4
    warm = decode(model, [30], 2, prompt_cache=cache)
    assert difference(warm, decode(model, [*prompt[:16], 30], 2)) == ""


def test_a_generator_that_is_dropped_late_leaves_the_cache_alone():
    model = small_model("qwen3")
    cache = tuple(caches.make_prompt_cache(model) + caches.make_prompt_cache(model))
    options = {"prompt_cache": cache, "num_draft_tokens": 1}
    steps = speculative_generate_step(mx.array([1] * 8), model, model, **options)
    next(steps)
    for layer in cache:
        layer.trim(layer.offset - 3)
    steps.close()
    assert [layer.offset for layer in cache] == [3] * 4


@pytest.mark.parametrize(
    "arch",
    [pytest.param(arch, marks=pytest.mark.on(f"=={since}")) for arch, since in SOUND_FROM.items()],
)
def test_a_model_that_keeps_padding_out_is_still_prefilled_in_one_pass(arch, monkeypatch):
    model, prompts = small_model(arch), [[1, 2, 3], [*range(10, 22)], [*range(30, 36)]]
    alone, rows, call = [decode(model, each, 2) for each in prompts], [], type(model).__call__

    def counted(self, inputs, *args, **options):
        rows.append(len(inputs))
        return call(self, inputs, *args, **options)

    together = decode_together(model, prompts, 2, step=4)
    assert [difference(reply, right) for (reply, _), right in zip(together, alone)] == [""] * 3  # noqa: B905
    monkeypatch.setattr(type(model), "__call__", counted)
    decode_together(model, prompts, 1)
    assert set(rows) == {3}


def test_the_public_store_still_answers_an_exact_hit_with_nothing_left():
    store, cache = new_store(), caches.make_prompt_cache(model := small_model("qwen3"))
    decode(model, [1, 2, 3], 0, prompt_cache=cache)
    store.insert_cache("model", [1, 2, 3], cache)
    assert store.fetch_nearest_cache("model", [1, 2, 3])[1] == []
