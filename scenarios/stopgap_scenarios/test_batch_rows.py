"""Processors and samplers stay with their own request as others join and leave the batch."""

import random
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from stopgap_harness.kit import (
    Counter,
    Engine,
    EngineFactory,
    Record,
    Reply,
    Request,
    control,
    expect,
    inputs,
    scenario,
    violation,
)
from stopgap_harness.kit.batching.counter import LAST_NUMBER
from stopgap_harness.kit.processors import Grammar, always

# Tokens 20, 21 and 22 in turn, which no model says by itself.
IN_TURN = partial(Grammar, [20], [21], [22])
TWO_TURNS = (20, 21, 22, 20, 21, 22)


@scenario("sampler-order", faulty_in=">=0.31.2,<0.32.0")
@inputs(
    "engine",
    "each_request_is_as_alone",
    {"setting": "sampler", "earlier": "ends"},
    {"setting": "sampler", "earlier": "is cancelled", "neighbours": 1},
)
def test_sampler_survives_a_plain_request(engine: EngineFactory, counter: Counter) -> None:
    """A request's own sampler picks all its tokens, also after a request without one."""
    sevens = counter.request(max_tokens=5, sampler=always(7))
    control(engine().run(sevens).tokens == (7,) * 5, "alone, the sampler picks every token")

    used = engine()
    used.run(counter.request(max_tokens=2))

    expect(used.run(sevens).tokens, (7,) * 5, "tokens")


@scenario("grammar-order", faulty_in=">=0.31.2,<0.32.0")
@inputs(
    "engine",
    "each_request_is_as_alone",
    {"setting": "processor", "earlier": "ends"},
    {"setting": "processor", "earlier": "is cancelled", "neighbours": 1},
)
def test_grammar_survives_a_plain_request(engine: EngineFactory, counter: Counter) -> None:
    """A token-level grammar constrains every token, also after a plain request."""
    items, separator = (20, 21, 22), (25,)
    listing = counter.request(max_tokens=6, processors=(partial(Grammar, items, separator),))

    def off_grammar(reply: Reply) -> list[int]:
        allowed = zip(reply.tokens, [items, separator] * 3, strict=True)
        return [position for position, (token, among) in enumerate(allowed) if token not in among]

    control(not off_grammar(engine().run(listing)), "alone, the request follows its grammar")

    used = engine()
    used.run(counter.request(max_tokens=2))

    expect(off_grammar(used.run(listing)), [], "positions that break the grammar")


@scenario("mixed-processor-slots", faulty_in=">=0.31.2,<0.32.0")
@inputs(
    "engine",
    "each_request_is_as_alone",
    {"setting": "processor", "neighbours": 1, "they_arrive": "a step before"},
    {
        "their_setting": "processor",
        "neighbours": 2,
        "they_arrive": "together",
        "no_processors_as": "None",
    },
)
def test_processor_joins_a_plain_prefill(engine: EngineFactory, counter: Counter) -> None:
    """A request with a processor may arrive while a plain one is in prefill."""
    plain, constrained = counter.request(6), counter.request(6, processors=(IN_TURN,))
    control(engine().run(constrained).tokens == TWO_TURNS, "alone, the processor works")

    first, second = overlap_in_prefill(engine(), plain, constrained)

    expect((len(first.tokens), second.tokens), (6, TWO_TURNS), "plain length, constrained tokens")


@scenario("mixed-processor-slots-reversed", faulty_in=">=0.31.2,<0.32.0")
@inputs(
    "engine",
    "each_request_is_as_alone",
    {"their_setting": "processor", "neighbours": 1, "they_arrive": "a step before"},
)
def test_plain_request_joins_a_processor_prefill(engine: EngineFactory, counter: Counter) -> None:
    """A plain request with a one-token prompt may arrive while a constrained one is in prefill."""
    plain, constrained = Request(counter.prompt[-1:], 6), counter.request(6, processors=(IN_TURN,))
    control(engine().run(constrained).tokens == TWO_TURNS, "alone, the processor works")

    first, second = overlap_in_prefill(engine(), constrained, plain)

    expect((first.tokens, len(second.tokens)), (TWO_TURNS, 6), "constrained tokens, plain length")


@scenario("batch-churn", faulty_in=">=0.31.2,<0.32.0")
def test_churn_between_prefills(engine: EngineFactory, record: Record) -> None:
    """In seeded random traffic, with cancellations, every request equals its run alone."""
    counter = Counter.scripted()
    # Arrivals wait for the prefill before them, which keeps the None slot fault out of this one.
    replies = churn(engine(counter.model), random.Random(1), during_prefill=False)
    expect_each_as_alone(engine, counter, replies, record)


@scenario("batch-churn-prefill", faulty_in=">=0.31.2,<0.32.0")
def test_churn_during_prefills(engine: EngineFactory, record: Record) -> None:
    """The same holds when requests arrive while others are still in prefill."""
    counter = Counter.scripted()
    control(engine(counter.model).run(counter.request(3)).tokens == (1, 2, 3), "the model counts")
    busy = engine(counter.model)
    # While one row has both kinds of slot filled, the row alignment fault stays out of this one.
    busy.submit(counter.request(10_000, processors=(IN_TURN,), sampler=always(7)))
    busy.step(3)
    with none_slot_is_the_bug():
        replies = churn(busy, random.Random(1), during_prefill=True)
    expect_each_as_alone(engine, counter, replies, record)


def overlap_in_prefill(engine: Engine, first: Request, second: Request) -> list[Reply]:
    replies = engine.submit(first)
    engine.step()
    with none_slot_is_the_bug():
        return replies + engine.run_together(second)


@contextmanager
def none_slot_is_the_bug() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raised_at = traceback.extract_tb(error.__traceback__)[-1]
        if "'NoneType' object is not iterable" in str(error) and "logits_processors" in (
            raised_at.line or ""
        ):
            violation(f"generation died in {raised_at.name} with TypeError: {error}")
        raise


def churn(engine: Engine, rng: random.Random, during_prefill: bool) -> list[Reply]:
    """Let requests arrive, run and be cancelled at random, until at least 24 have come and gone."""
    # 0.31.2 reads its cache out of bounds when groups of unlike size meet in prefill (upstream
    # #1141). That fault shows only now and then, and would blur the verdict on this one.
    most_at_once = 1 if during_prefill else 2
    replies: list[Reply] = []
    while (ours := [reply for reply in engine.live if reply in replies]) or len(replies) < 24:
        if ours and rng.random() < 0.08:
            engine.cancel(rng.choice(ours))
        if len(replies) < 24 and (during_prefill or not engine.prefilling) and rng.random() < 0.5:
            arrivals = [random_request(rng) for _ in range(rng.randint(1, most_at_once))]
            replies += engine.submit(*arrivals)
        if engine.live:
            engine.step()
    return replies


def random_request(rng: random.Random) -> Request:
    def tokens(count: int) -> list[int]:
        return rng.sample(range(1, LAST_NUMBER + 1), count)

    grammar = partial(Grammar, *([token] for token in tokens(3)))
    return Request(
        prompt=tuple(tokens(rng.randint(1, 5))),
        max_tokens=rng.randint(2, 6),
        processors=(grammar,) if rng.random() < 0.35 else (),
        sampler=always(*tokens(1)) if rng.random() < 0.25 else None,
    )


def expect_each_as_alone(
    engine: EngineFactory, counter: Counter, replies: list[Reply], record: Record
) -> None:
    differing = []
    for number, reply in enumerate(replies):
        alone = engine(counter.model).run(reply.request).tokens
        control(len(alone) == reply.request.max_tokens, "alone, each request runs to its end")
        if reply.tokens != (alone if reply.finish_reason else alone[: len(reply.tokens)]):
            differing.append(number)
    cancelled = sum(reply.finish_reason is None for reply in replies)
    record(requests=len(replies), cancelled=cancelled, differing=len(differing))
    expect(differing, [], "requests that differ from their run alone")
