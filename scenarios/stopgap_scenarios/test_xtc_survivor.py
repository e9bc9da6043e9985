"""XTC on any model, real weights included, checked token by token instead of by statistics.

Near temperature 0 the sampler must pick the likeliest token that XTC leaves, and the
log-probabilities that come with each token say which one that is.
"""

import math

import mlx.core as mx
import pytest

from stopgap_harness.kit import (
    EngineFactory,
    Model,
    Record,
    Request,
    Thinker,
    control,
    expect,
    scenario,
    scripted_model,
    xtc,
)
from stopgap_harness.kit.batching.requests import Sampler
from stopgap_harness.kit.batching.sampled_paths import (
    Path,
    per_request_samplers,
    shared_sampler,
    single_path,
)
from stopgap_harness.kit.models.scripted import logprob_tolerance

THRESHOLD = 0.05
POSITIONS = 8
TEMPERATURE = 0.002
OPENINGS = ("Once upon a time there was a", "My favourite food is")

Subject = tuple[Model, list[Request]]


@pytest.fixture
def subject(thinker: Thinker) -> Subject:
    """The model under test, and two requests whose next tokens are open and unlike."""
    if tokenizer := thinker.model.tokenizer:
        prompts = [tuple(tokenizer.encode(opening)) for opening in OPENINGS]
        return thinker.model, [Request(prompt, POSITIONS) for prompt in prompts]
    first, second = {0: 0.6, 1: 0.36, 2: 0.04}, {3: 0.6, 4: 0.3, 5: 0.1}
    model = scripted_model(dict.fromkeys(first, first) | dict.fromkeys(second, second))
    return model, [Request((0, 0), POSITIONS), Request((3, 3), POSITIONS)]


@scenario("xtc-survivor-single")
def test_single_path(engine: EngineFactory, subject: Subject, record: Record) -> None:
    """Without batching, each token is the likeliest one that XTC leaves."""
    expect_best_survivors(engine, single_path, subject, record)


@scenario("xtc-survivor-per-request")
def test_per_request_samplers(engine: EngineFactory, subject: Subject, record: Record) -> None:
    """With a sampler per request, each token is the likeliest one that XTC leaves."""
    expect_best_survivors(engine, per_request_samplers, subject, record)


@scenario("xtc-survivor-shared", faulty_in="<0.32.0")
def test_shared_sampler(engine: EngineFactory, subject: Subject, record: Record) -> None:
    """With one sampler for the batch, each token is the likeliest that XTC leaves in its row."""
    expect_best_survivors(engine, shared_sampler, subject, record)


def expect_best_survivors(
    engine: EngineFactory, path: Path, subject: Subject, record: Record
) -> None:
    shifted, wrong = 0, []
    for row, output in enumerate(path(engine, *subject, nearly_greedy)):
        for position, (token, logprobs) in enumerate(output):
            right = best_survivors(logprobs)
            shifted += position > 0 and mx.argmax(logprobs).item() not in right
            if token not in right:
                wrong.append((row, position))
    record(shifted_positions=shifted, wrong_positions=len(wrong))
    control(shifted > 0, "XTC changes the choice somewhere after the first token")
    expect(wrong, [], "(row, position) of tokens that are not the likeliest survivor")


def nearly_greedy() -> Sampler:
    # At temperature 0 mlx-lm skips XTC. Any lower than this, float16 would overflow.
    return xtc.sampler(threshold=THRESHOLD, temperature=TEMPERATURE)


def best_survivors(logprobs: mx.array) -> set[int]:
    """The tokens that may be picked, allowing for rounding and for the small temperature."""
    tolerance = logprob_tolerance(logprobs.dtype)
    probabilities = mx.softmax(logprobs.astype(mx.float32)).tolist()
    allowed = set()
    for nudge in (-tolerance, 0, tolerance):
        kept = xtc.survivors(probabilities, THRESHOLD * math.exp(nudge))
        best = max(probabilities[token] for token in kept)
        # 20 temperatures below the best, a token is drawn about twice in a billion.
        gap = math.exp(tolerance + 20 * TEMPERATURE)
        allowed |= {t for t, p in enumerate(probabilities) if best / gap <= p <= best * gap}
    return allowed
