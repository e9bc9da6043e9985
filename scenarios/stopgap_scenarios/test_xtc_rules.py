"""Which tokens XTC removes, and when. These call the sampler directly, with no model.

On the CPU, each threshold and temperature is a kernel of its own and takes a run of g++. Scenarios
that sweep those run `uncompiled`. The others check the compiled sampler, at one threshold.
"""

import random
from collections.abc import Sequence
from itertools import pairwise

import mlx.core as mx
from mlx_lm import sample_utils

from stopgap_harness.kit import Record, control, expect, goodness_of_fit, inputs, scenario, xtc
from stopgap_harness.kit.batching.requests import Sampler

Row = Sequence[float]

ROW = (0.4, 0.3, 0.2, 0.06, 0.04)
OTHER_ROW = (0.5, 0.11, 0.3, 0.05, 0.04)
DRAWS = 2000


@scenario("xtc-batch-rows", faulty_in="<0.32.0")
@inputs(
    "sampling", "each_row_is_as_alone", {"shape": [3]}, {"shape": [3], "through": "make_sampler"}
)
def test_rows_do_not_share_a_cut_off(record: Record) -> None:
    """Under one shared sampler, a row keeps the tokens that it keeps alone."""
    sampler = xtc.sampler(probability=1.0, threshold=0.1)
    control(set(draw(sampler, ROW)) == {2, 3, 4}, "alone, the row keeps tokens 2, 3 and 4")

    tokens = sampler(logprobs([ROW, OTHER_ROW] * DRAWS)).tolist()
    kept = [sorted(set(tokens[0::2])), sorted(set(tokens[1::2]))]

    record(kept=kept)
    expect(kept, [[2, 3, 4], [1, 3, 4]], "tokens that each row keeps")


@scenario("xtc-reference")
def test_single_rows_match_the_reference(uncompiled: None) -> None:
    """Of the tokens above the threshold only the least likely stays; one alone is left be."""
    control(kept_by_xtc([ROW], 0.1, probability=0.0) == [[0, 1, 2, 3, 4]], "idle XTC keeps all")
    expect(kept_by_xtc([ROW], 0.1), [[2, 3, 4]], "kept of three above the threshold")
    expect(kept_by_xtc([ROW], 0.35), [[0, 1, 2, 3, 4]], "kept of one above the threshold")
    expect(kept_by_xtc([ROW], 0.45), [[0, 1, 2, 3, 4]], "kept of none above the threshold")
    for threshold in (0.02, 0.1, 0.25):
        for row in random_rows(threshold):
            expect(kept_by_xtc([row], threshold), [xtc.survivors(row, threshold)], f"kept of {row}")


@scenario("xtc-batch-reference", faulty_in="<0.32.0")
def test_batches_match_the_reference() -> None:
    """Every row of a batch of random rows matches the reference."""
    rows = random_rows(0.1)
    right = [xtc.survivors(row, 0.1) for row in rows]
    control([kept_by_xtc([row], 0.1)[0] for row in rows] == right, "alone, each row matches")

    kept = kept_by_xtc(rows, 0.1)

    expect([n for n in range(len(rows)) if kept[n] != right[n]], [], "rows that differ")


@scenario("xtc-llama-cpp-vectors")
def test_vectors_of_llama_cpp(uncompiled: None) -> None:
    """XTC agrees with the vectors in llama.cpp's sampling tests."""
    row = (0.4, 0.3, 0.2, 0.1)
    vectors = {0.09: [3], 0.19: [2, 3], 0.29: [1, 2, 3], 0.39: [0, 1, 2, 3]}
    control({t: xtc.survivors(row, t) for t in vectors} == vectors, "our reference agrees")
    expect({t: kept_by_xtc([row], t)[0] for t in vectors}, vectors, "kept at each threshold")


@scenario("xtc-special-tokens")
def test_newline_and_end_of_sequence_stay(record: Record) -> None:
    """The protected tokens, newline and end-of-sequence, are never removed."""
    row = (0.3, 0.25, 0.22, 0.18, 0.05)
    newline, end_of_sequence = 0, 2
    control(set(draw(xtc.sampler(), row)) == {3, 4}, "unprotected, both are removed")

    protected = [newline, end_of_sequence]
    tokens = draw(xtc.sampler(xtc_special_tokens=protected), row)

    expect_fit(
        {"protected": goodness_of_fit.Sample(tokens, xtc.distribution(row, 0.1, protected))}, record
    )


@scenario("xtc-probability-zero")
def test_probability_zero_is_off() -> None:
    """Probability 0 changes no token and draws no random number."""

    def tokens_and_next_random(sampler: Sampler) -> tuple[list[int], float]:
        mx.random.seed(7)
        return one_at_a_time(sampler, ROW, 20), mx.random.uniform().item()

    on = tokens_and_next_random(xtc.sampler(probability=0.5))
    without = tokens_and_next_random(sample_utils.make_sampler(temp=1.0))
    control(on[1] != without[1], "XTC's own random numbers show in the random state")

    expect(tokens_and_next_random(xtc.sampler(probability=0.0)), without, "tokens, next random")


@scenario("xtc-probability-one")
def test_probability_one_always_fires() -> None:
    """Probability 1 fires on every call."""
    control(min(one_at_a_time(xtc.sampler(0.0), ROW, 50)) < 2, "without XTC top tokens are drawn")
    tokens = one_at_a_time(xtc.sampler(1.0), ROW, 300)
    expect(sum(token < 2 for token in tokens), 0, "calls that drew a top token")


@scenario("xtc-probability-middle")
def test_middle_probability_fires_at_its_rate(record: Record) -> None:
    """A probability of 0.3 fires at that rate, and at the same calls under the same seed."""

    def firings(seed: int, calls: int) -> list[int]:
        mx.random.seed(seed)
        return [int(0 not in kept_by_xtc([ROW, ROW], 0.1, 0.3)[0]) for _ in range(calls)]

    fired = firings(seed=1, calls=600)
    control(firings(seed=2, calls=50) != fired[:50], "another seed fires at other calls")

    expect_fit({"idle, fired": goodness_of_fit.Sample(fired, (0.7, 0.3))}, record)
    expect(firings(seed=1, calls=50), fired[:50], "firings under the same seed")


@scenario("xtc-temperature")
def test_threshold_ignores_temperature(record: Record, uncompiled: None) -> None:
    """The threshold applies to the probabilities before temperature."""
    for temperature in (0.5, 5.0):
        scaled = xtc.distribution(ROW, 1.0, temperature=temperature)
        control(xtc.survivors(scaled, 0.15) != xtc.survivors(ROW, 0.15), "the order would show")
    samples = {
        f"temperature {temperature}": goodness_of_fit.Sample(
            draw(xtc.sampler(threshold=0.15, temperature=temperature), ROW),
            xtc.distribution(ROW, 0.15, temperature=temperature),
        )
        for temperature in (0.5, 1.0, 5.0)
    }
    expect_fit(samples, record)


@scenario("xtc-out-of-range")
def test_values_out_of_range_are_refused(uncompiled: None) -> None:
    """A threshold outside 0 to 0.5, or a probability outside 0 to 1, raises ValueError."""

    def refused(probability: float, threshold: float) -> bool:
        try:
            if probability < 0:  # make_sampler takes any probability up to 0 to mean off.
                kept_by_xtc([ROW, ROW], threshold, probability)
            else:
                draw(xtc.sampler(probability, threshold), ROW)
        except ValueError:
            return True
        return False

    control(not refused(1.0, 0.0) and not refused(1.0, 0.5), "the ends of the range are accepted")
    wrong = [(1.0, 0.7), (1.0, -0.1), (1.5, 0.1), (-0.1, 0.1)]
    expect([pair for pair in wrong if not refused(*pair)], [], "accepted (probability, threshold)")


def logprobs(rows: Sequence[Row]) -> mx.array:
    return mx.log(mx.array(rows))


def draw(sampler: Sampler, row: Row) -> list[int]:
    """Many draws in one call. The rows are alike, so a cut-off shared between them is harmless."""
    return list(sampler(logprobs([row] * DRAWS)).tolist())


def one_at_a_time(sampler: Sampler, row: Row, calls: int) -> list[int]:
    return [sampler(logprobs([row])).item() for _ in range(calls)]


def kept_by_xtc(rows: Sequence[Row], threshold: float, probability: float = 1.0) -> list[list[int]]:
    xtc.require_xtc()
    filtered = sample_utils.apply_xtc(logprobs(rows), probability, threshold, []).tolist()
    return [[token for token, value in enumerate(row) if value > -1e9] for row in filtered]


def random_rows(threshold: float) -> list[Row]:
    """Rows of eight tokens, with no two so near each other or the threshold that rounding tells."""
    rng = random.Random(0)
    rows: list[Row] = []
    while len(rows) < 30:
        weights = [rng.expovariate(1) + 0.01 for _ in range(8)]
        row = [weight / sum(weights) for weight in weights]
        if all(b - a > 1e-3 for a, b in pairwise(sorted([*row, threshold]))):
            rows.append(row)
    return rows


def expect_fit(samples: dict[str, goodness_of_fit.Sample], record: Record) -> None:
    record(**goodness_of_fit.summary(samples))
    expect(goodness_of_fit.misfits(samples), [], "samples that do not fit")
