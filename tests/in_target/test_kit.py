"""The instruments that the scenarios measure with."""

import importlib
import math
import random

import mlx.core as mx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlx_lm.tokenizer_utils import TokenizerWrapper
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from stopgap_harness.kit import (
    Model,
    Request,
    Thinker,
    goodness_of_fit,
    random_model,
    scripted_model,
)
from stopgap_harness.kit.batching.thinking_markers import Markers
from stopgap_harness.kit.processors import ThinkingBudget

pytestmark = pytest.mark.on("==0.32.2")


@given(st.integers(0, 12), st.integers(1, 3), st.booleans())
def test_a_budget_allows_exactly_so_many_tokens(engine, budget, marker_tokens, opened):
    thinker = Thinker.scripted(length=8, marker_tokens=marker_tokens)
    thinker = thinker.opened() if opened else thinker
    reply = engine(thinker.model).run(thinker.request(budget))
    assert reply.reasoning_tokens == min(budget, 8)
    assert reply.tokens[-2 - marker_tokens : -2] == thinker.markers.end
    assert reply.finish_reason == "stop"


def test_the_budget_finishes_a_marker_that_the_model_began():
    budget = ThinkingBudget(2, Markers(start=(1,), end=(5, 6, 7)), prompt=(1,))
    said = [1]
    for wanted in (2, 5, 2, 2, 2, 2):
        logits = mx.zeros((1, 8)).at[0, wanted].add(1)
        said.append(mx.argmax(budget(mx.array(said), logits)).item())
    assert said == [1, 2, 5, 6, 7, 2, 2]


def test_reasoning_of_an_earlier_turn_is_not_open():
    markers = Markers(start=(1,), end=(5, 6))
    assert not markers.is_open((1, 2, 5, 6, 3))
    assert markers.is_open((1, 2, 5, 6, 3, 1, 5))
    assert markers.count_reasoning((1, 5, 6), (3, 3)) == 0


def test_a_scripted_model_gives_its_table(engine):
    model = scripted_model({0: {0: 0.25, 2: 0.75}, 1: {1: 1.0}, 2: {1: 1.0}})
    ((_, logprobs),) = engine.single(Request((1, 2, 0), 1), model)
    assert mx.exp(logprobs).tolist() == pytest.approx([0.25, 0, 0.75], abs=1e-3)


def test_markers_come_from_the_call_or_else_from_the_tokenizer():
    words = ["?", "<longcat_think>", "</longcat_think>", "that", "is", "all"]
    backend = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = TokenizerWrapper(PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="?"))
    model = Model("words", None, tokenizer=tokenizer)

    own = Thinker.on(model, 4, None, None)
    assert (own.markers, own.prompt[-1]) == (Markers((1,), (2,)), 1)
    assert Thinker.on(model, 4, None, "that is all").markers == Markers((1,), (3, 4, 5))


@given(st.integers(1, 60), st.floats(0.01, 0.99), st.sampled_from([0.1, 0.01, 1e-6]))
def test_the_false_alarm_rate_is_a_true_bound(draws, p, level):
    alarms = sum(
        math.comb(draws, hits) * p**hits * (1 - p) ** (draws - hits)
        for hits in range(draws + 1)
        if goodness_of_fit.Sample([1] * hits + [0] * (draws - hits), (1 - p, p)).p_value() < level
    )
    assert alarms <= level


def test_the_fit_tells_a_skew_an_impossible_token_and_a_stray_one():
    rng, expected = random.Random(0), (0.75, 0.25, 0)
    right = rng.choices([0, 1], [0.75, 0.25], k=1000)
    samples = {
        "right": goodness_of_fit.Sample(right, expected),
        "skewed": goodness_of_fit.Sample(rng.choices([0, 1], [0.6, 0.4], k=1000), expected),
        "impossible": goodness_of_fit.Sample([*right, 2], expected),
        "stray": goodness_of_fit.Sample([*right, 9], expected),
    }
    assert goodness_of_fit.misfits(samples) == ["skewed", "impossible", "stray"]
    assert goodness_of_fit.Sample([0, 1], expected).distance() == 0.25


def test_a_random_model_is_the_same_in_every_release_and_uses_its_context():
    def logits(model, *tokens):
        return model.module(mx.array([tokens]))[0, -1, :2].tolist()

    model = random_model("qwen3")
    assert logits(model, 1, 2, 3) == pytest.approx([-1.5646, -0.3645], abs=1e-3)
    assert logits(model, 9, 2, 3) != pytest.approx(logits(model, 1, 2, 3), abs=1e-2)
    assert logits(random_model("qwen3", seed=1), 1, 2, 3) != logits(model, 1, 2, 3)


# What the user docs show, and what `stopgap new` and `stopgap hunt` write into users' files.
DOCUMENTED = {
    "mlx_stopgap": "Decision PatchError PatchWarning activity apply revert status",
    "stopgap_harness.kit": "Counter Cue Engine EngineFactory Model Record Reply Request Server "
    "Thinker control control_same expect expect_same random_model replay require scenario "
    "scripted_model small_model violation",
    "stopgap_harness.kit.greedy": "decode full_pass speculate tokens_of",
    "stopgap_harness.kit.greedy_batches": "decode_together decode_with_checkpoints",
    "stopgap_harness.kit.http.reciter": "reciter",
    "stopgap_harness.kit.processors": "always",
}


@pytest.mark.parametrize("module", DOCUMENTED)
def test_every_documented_name_is_there(module):
    imported = importlib.import_module(module)
    assert [name for name in DOCUMENTED[module].split() if not hasattr(imported, name)] == []
