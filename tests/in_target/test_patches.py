"""All gated patches together, on generated cases."""

import dataclasses
import importlib
import pickle
import random
import threading

import mlx.core as mx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlx_lm import sample_utils

import mlx_stopgap
from stopgap_harness.kit import Counter, xtc
from stopgap_harness.kit.processors import Grammar
from stopgap_scenarios.test_batch_rows import churn

generate = importlib.import_module("mlx_lm.generate")
COUNTER = Counter.scripted()
ROWS = [[0.4, 0.3, 0.2, 0.06, 0.04], [0.5, 0.11, 0.3, 0.05, 0.04]]


@pytest.fixture(autouse=True)
def _patched(_stock_again):
    mlx_stopgap.apply()


@pytest.mark.on(">=0.31.2,<0.32")
@pytest.mark.parametrize("seed", range(6))
def test_churn_that_needs_both_batch_patches(engine, seed):
    for reply in churn(engine(COUNTER.model), random.Random(seed), during_prefill=True):
        alone = engine(COUNTER.model).run(reply.request).tokens
        assert reply.tokens == (alone if reply.finish_reason else alone[: len(reply.tokens)])


words = st.lists(st.integers(1, 3), min_size=1, max_size=3).map(tuple)
rows = st.tuples(st.lists(st.integers(1, 3), min_size=1, max_size=8), st.lists(words, max_size=3))


@pytest.mark.on(">=0.31.2")
@given(st.lists(rows, min_size=1, max_size=3))
def test_the_match_is_the_longest_of_the_first_stops_to_complete(engine, rows):
    requests = [
        COUNTER.request(
            len(script),
            stops=tuple(stops),
            processors=(lambda script=script: Grammar(*([token] for token in script)),),
        )
        for script, stops in rows
    ]
    for (script, stops), reply in zip(
        rows, engine(COUNTER.model).run_together(*requests), strict=True
    ):
        expected = []
        while len(expected) < len(script) and not any(expected):
            said = tuple(script[: len(expected) + 1])
            expected.append(max((s for s in stops if said[-len(s) :] == s), key=len, default=None))
        assert [response.match_sequence for response in reply.responses] == expected


@pytest.mark.on(">=0.32")
def test_match_sequence_is_a_real_field():
    response = generate.GenerationBatch.Response(0, 5, None, "stop", None, None, (4, 5))
    assert dataclasses.asdict(response)["match_sequence"] == (4, 5)
    assert pickle.loads(pickle.dumps(response)) == response


def kept(logits):
    return [[token for token, ok in enumerate(row) if ok] for row in mx.isfinite(logits).tolist()]


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16])
def test_xtc_keeps_type_and_shape_and_takes_keywords(dtype):
    logits = mx.log(mx.array([ROWS, ROWS])).astype(dtype)
    filtered = sample_utils.apply_xtc(
        logits=logits, xtc_probability=1.0, xtc_threshold=0.1, xtc_special_tokens=[0]
    )
    assert (filtered.shape, filtered.dtype) == (logits.shape, dtype)
    assert kept(filtered[1]) == [xtc.survivors(row, 0.1, [0]) for row in ROWS]


def test_xtc_flips_the_coins_that_stock_flips():
    def firings():
        mx.random.seed(3)
        batches = [sample_utils.apply_xtc(mx.log(mx.array(ROWS)), 0.5, 0.1, []) for _ in range(30)]
        return [[0 not in row for row in kept(batch)] for batch in batches]

    patched = firings()
    mlx_stopgap.revert()
    assert patched == firings()
    assert {tuple(batch) for batch in patched} == {(True, True), (False, False)}


def test_xtc_works_off_the_main_thread():
    found = []

    def sample():
        found.append(kept(sample_utils.apply_xtc(mx.log(mx.array(ROWS)), 1.0, 0.1, [])))

    thread = threading.Thread(target=sample)
    thread.start()
    thread.join()
    assert found == [[[2, 3, 4], [1, 3, 4]]]
