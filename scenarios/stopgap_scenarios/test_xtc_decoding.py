"""XTC shifts the distribution at every decode position, on every path through mlx-lm."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import mlx.core as mx

from stopgap_harness.kit import (
    EngineFactory,
    Record,
    Request,
    control,
    expect,
    goodness_of_fit,
    scenario,
    scripted_model,
    xtc,
)
from stopgap_harness.kit.batching.requests import Sampler
from stopgap_harness.kit.batching.sampled_paths import (
    NewSampler,
    Path,
    per_request_samplers,
    shared_sampler,
    single_path,
)

# Two dice with tokens of their own, so a request stays on its die at every position.
DICE = {
    "A": (0.4, 0.3, 0.2, 0.06, 0.04, 0, 0, 0, 0, 0),
    "B": (0, 0, 0, 0, 0, 0.5, 0.11, 0.3, 0.05, 0.04),
}
THRESHOLD = 0.1
POSITIONS = 4
REQUESTS_PER_DIE = 48


@scenario("xtc-shift-single")
def test_shift_on_the_single_path(engine: EngineFactory, record: Record) -> None:
    """Without batching, every position is sampled from the shifted distribution."""
    expect_shift(engine, single_path, "A", record)


@scenario("xtc-shift-per-request")
def test_shift_with_per_request_samplers(engine: EngineFactory, record: Record) -> None:
    """In a batch of unlike rows, each with its own sampler, every position is shifted."""
    expect_shift(engine, per_request_samplers, "AB", record)


@scenario("xtc-shift-shared", faulty_in="<0.32.0")
def test_shift_with_a_shared_sampler(engine: EngineFactory, record: Record) -> None:
    """In a batch of unlike rows under one sampler, every position is shifted as it is alone."""
    alike = roll(engine, shared_sampler, "A", xtc.sampler)
    control(not goodness_of_fit.misfits(alike), "rows that are alike fit")
    expect_shift(engine, shared_sampler, "AB", record)


@scenario("xtc-shift-power")
def test_the_fit_catches_wrong_samplers(engine: EngineFactory, record: Record) -> None:
    """The fit catches a sampler that ignores XTC, and one that applies it to the first token."""

    def misfits(new_sampler: NewSampler) -> list[str]:
        return goodness_of_fit.misfits(roll(engine, per_request_samplers, "A", new_sampler))

    everywhere = [*(f"A at {position}" for position in range(1, POSITIONS + 1)), "A overall"]
    ignoring, first_only = misfits(without_xtc), misfits(xtc_on_first_token)

    record(caught_ignoring=ignoring, caught_first_token_only=first_only)
    # Controls, because a fit without power would be our fault and not mlx-lm's.
    control(ignoring == everywhere, "a sampler that ignores XTC is caught at every position")
    control(first_only[-POSITIONS:] == everywhere[1:], "XTC on the first token only is caught")
    expect(first_only[:-POSITIONS], [], "misfits at the one position that has XTC")


def without_xtc() -> Sampler:
    return xtc.sampler(probability=0.0)


def xtc_on_first_token() -> Sampler:
    calls, first, later = count(), xtc.sampler(), without_xtc()

    def sample(logprobs: mx.array) -> mx.array:
        return (later if next(calls) else first)(logprobs)

    return sample


def expect_shift(engine: EngineFactory, path: Path, dice: Sequence[str], record: Record) -> None:
    xtc.require_xtc()
    model = scripted_model(successors())
    for die in dice:
        ((_, logprobs),) = engine.single(replace(request_on(die), max_tokens=1), model)
        control(
            mx.allclose(mx.exp(logprobs), mx.array(DICE[die]), atol=2e-3).item(),
            f"the model gives the probabilities of die {die}",
        )
    samples = roll(engine, path, dice, xtc.sampler)
    record(**goodness_of_fit.summary(samples))
    expect(goodness_of_fit.misfits(samples), [], "positions that do not fit")


def roll(
    engine: EngineFactory, path: Path, dice: Sequence[str], new_sampler: NewSampler
) -> dict[str, goodness_of_fit.Sample]:
    """Sample each die at each position, and over all positions, which shows a slighter skew."""
    requests = [request_on(die) for die in dice] * REQUESTS_PER_DIE
    outputs = path(engine, scripted_model(successors()), requests, new_sampler)
    samples = {}
    for offset, die in enumerate(dice):
        shifted = xtc.distribution(DICE[die], THRESHOLD)
        rolls = [[token for token, _ in output] for output in outputs[offset :: len(dice)]]
        for position in range(POSITIONS):
            samples[f"{die} at {position + 1}"] = goodness_of_fit.Sample(
                [r[position] for r in rolls], shifted
            )
        samples[f"{die} overall"] = goodness_of_fit.Sample(
            [token for r in rolls for token in r], shifted
        )
    return samples


def faces(die: str) -> dict[int, float]:
    return {token: p for token, p in enumerate(DICE[die]) if p}


def successors() -> dict[int, dict[int, float]]:
    return {token: faces(die) for die in DICE for token in faces(die)}


def request_on(die: str) -> Request:
    return Request(prompt=(min(faces(die)),) * 2, max_tokens=POSITIONS)
