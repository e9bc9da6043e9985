"""The response that ends a request names the stop sequence that matched; no other does."""

from collections.abc import Callable

import pytest

from stopgap_harness.kit import (
    Counter,
    EngineFactory,
    Reply,
    batch_api,
    control,
    expect,
    inputs,
    require,
    scenario,
)
from stopgap_harness.kit.batching.thinking_markers import Tokens
from stopgap_harness.kit.checks import NotApplicable

ABSENT = "no such field"

Said = Callable[..., Tokens]


@pytest.fixture
def said(engine: EngineFactory, counter: Counter) -> Said:
    """`said(3, 4)` is the third and fourth token of the reply: (3, 4) on the scripted model."""
    batch_api.require_stop_sequences()
    tokens = engine().run(counter.request(max_tokens=9)).tokens
    control(len(set(tokens)) == 9, f"without stops the model says nine distinct tokens: {tokens}")
    return lambda *positions: tuple(tokens[position - 1] for position in positions)


@scenario("stop-match-sequence", faulty_in=">=0.32.0")
@inputs(
    "engine",
    "a_stop_is_named",
    {"stops": [[4, 5]], "length": 6},
    {"stops": [[5], [4, 5]], "neighbours": 2, "their_length": 1, "they_arrive": "together"},
)
def test_stop_of_several_tokens(engine: EngineFactory, counter: Counter, said: Said) -> None:
    """The last response carries the stop sequence, and the ones before it carry None."""
    reply = engine(stops=[said(3, 4, 5)]).run(counter.request(9))
    expect_match(reply, said(1, 2, 3, 4, 5), said(3, 4, 5))


@scenario("stop-single-token", faulty_in=">=0.32.0")
def test_stop_of_one_token(engine: EngineFactory, counter: Counter, said: Said) -> None:
    """A stop of one token is reported as a sequence of one."""
    reply = engine().run(counter.request(9, stops=(said(2),)))
    expect_match(reply, said(1, 2), said(2))


@scenario("stop-overlapping", faulty_in=">=0.32.0")
def test_stop_inside_a_longer_one(engine: EngineFactory, counter: Counter, said: Said) -> None:
    """A stop that completes inside the beginning of a longer one is the match."""
    reply = engine().run(counter.request(9, stops=(said(2, 3, 4, 9), said(3, 4))))
    expect_match(reply, said(1, 2, 3, 4), said(3, 4))


@scenario("stop-suffix", faulty_in=">=0.32.0")
def test_stop_that_ends_another(engine: EngineFactory, counter: Counter, said: Said) -> None:
    """Of two stops that complete on the same token, the longer is the match."""
    reply = engine().run(counter.request(9, stops=(said(4, 5), said(3, 4, 5))))
    expect_match(reply, said(1, 2, 3, 4, 5), said(3, 4, 5))


@scenario("stop-false-start", faulty_in=">=0.32.0")
def test_stop_after_a_false_start(engine: EngineFactory, counter: Counter, said: Said) -> None:
    """A stop that begins and then fails is not reported, and does not hide a later one."""
    reply = engine().run(counter.request(9, stops=(said(2, 3, 9), said(4, 5, 6))))
    expect_match(reply, said(1, 2, 3, 4, 5, 6), said(4, 5, 6))


@scenario("stop-per-row", faulty_in=">=0.32.0")
def test_each_row_has_its_own_stop(engine: EngineFactory, counter: Counter, said: Said) -> None:
    """Requests in one batch each report their own stop, together or after another has left."""
    stops = [said(2), said(5, 6), said(3, 4), said(2, 3, 4)]
    replies = engine().run_together(*(counter.request(9, stops=(stop,)) for stop in stops))
    for reply, stop, length in zip(replies, stops, [2, 6, 4, 4], strict=True):
        expect_match(reply, said(*range(1, length + 1)), stop)


@scenario("stop-last-token", faulty_in=">=0.32.0")
def test_stop_on_the_last_token(engine: EngineFactory, counter: Counter, said: Said) -> None:
    """A stop that completes on the last allowed token is a stop, and is reported."""
    reply = engine().run(counter.request(4, stops=(said(3, 4),)))
    expect_match(reply, said(1, 2, 3, 4), said(3, 4))


@scenario("stop-no-match", faulty_in=">=0.32.0")
def test_length_ends_mid_stop(engine: EngineFactory, counter: Counter, said: Said) -> None:
    """A request that runs out of tokens halfway through a stop reports None throughout."""
    reply = engine().run(counter.request(4, stops=(said(3, 4, 5),)))
    expect_match(reply, said(1, 2, 3, 4), None)


@scenario("stop-streaming-trim", faulty_in=">=0.32.0")
def test_consumer_trims_the_stop(engine: EngineFactory, counter: Counter, said: Said) -> None:
    """A streaming consumer can show every token before the stop, and none of the stop."""
    stops = (said(2, 3, 4, 9), said(5, 6))
    reply = engine().run(counter.request(9, stops=stops))
    control(reply.tokens == said(1, 2, 3, 4, 5, 6), "generation ends on the stop")

    shown: list[int] = []
    held: list[int] = []
    for response in reply.responses:
        held.append(response.token)
        if match := getattr(response, "match_sequence", None):
            del held[-len(match) :]
        while held and (response.finish_reason or len(held) >= max(map(len, stops))):
            shown.append(held.pop(0))

    expect(tuple(shown), said(1, 2, 3, 4), "tokens shown")


@scenario("stop-matcher-matched", faulty_in=">=0.32.0")
def test_matcher_names_its_match() -> None:
    """`Matcher.matched` is the stop that the last token completed, and otherwise None."""
    generate = batch_api.generate
    if hasattr(generate, "SequenceStateMachine") or hasattr(generate, "StopSequenceMatcher"):
        # By shape, because commits with these earlier designs already call themselves 0.32.0.
        raise NotApplicable("no StopSequences.Matcher before mlx-lm 0.32.0")
    require(hasattr(generate, "StopSequences"), "StopSequences.Matcher", since="0.32.0")
    matcher = generate.StopSequences([[2, 3, 4, 9], [3, 4]]).matcher()

    completed, matched = [], [getattr(matcher, "matched", ABSENT)]
    for token in (2, 3, 4, 5):
        completed.append(bool(matcher.advance(token)))
        matched.append(getattr(matcher, "matched", ABSENT))

    control(completed == [False, False, True, False], "the third token completes a stop")
    expect(matched, [None, None, None, (3, 4), None], "Matcher.matched before and after each token")


def expect_match(reply: Reply, tokens: Tokens, stop: Tokens | None) -> None:
    reason = "length" if stop is None else "stop"
    control(
        (reply.tokens, reply.finish_reason) == (tokens, reason),
        f"generation ends by {reason} after {tokens}, not by {reply.finish_reason} after "
        f"{reply.tokens}",
    )
    *earlier, last = (getattr(response, "match_sequence", ABSENT) for response in reply.responses)
    expect(last, stop, "match_sequence of the last response")
    expect(earlier, [None] * len(earlier), "match_sequence of the earlier responses")
