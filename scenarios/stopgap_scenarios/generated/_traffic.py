"""Requests that come and go in one batch, each with a reply that is known in advance."""

from collections.abc import Sequence
from functools import cache, partial
from random import Random
from typing import Any

from stopgap_harness.kit import Counter, Engine, EngineFactory, Reply, Request, expect
from stopgap_harness.kit.processors import Grammar, always

# `prompt` and `length` count tokens, and `arrives` and `leaves` count steps. A `processor` or a
# `sampler` is the token that it forces, and `stops` ends the reply on its last token.
Row = dict[str, Any]

counter = cache(Counter.scripted)


def new_engine(**options: Any) -> Engine:
    return EngineFactory(counter().model)(**options)


def random_row(chance: Random, arrives: int, forced: Sequence[str]) -> Row:
    row = {"prompt": chance.randint(1, 4), "length": chance.randint(1, 4), "arrives": arrives}
    row |= {kind: chance.randint(20, 30) for kind in forced}
    if chance.random() < 0.25:
        row["leaves"] = arrives + chance.randint(1, 4)
    return row


def expect_each_as_alone(engine: Engine, rows: Sequence[Row]) -> None:
    replies: dict[int, Reply] = {}
    for tick in range(max(row["arrives"] + row["length"] for row in rows) + 4):
        for at, row in enumerate(rows):
            if row["arrives"] == tick:
                (replies[at],) = engine.submit(request_for(row))
            if row.get("leaves") == tick and replies[at] in engine.live:
                engine.cancel(replies[at])
        if engine.live:
            engine.step()
    for at, row in enumerate(rows):
        length = len(replies[at].tokens) if "leaves" in row else row["length"]
        expect(replies[at].tokens, _alone(row)[:length], f"the tokens of request {at + 1}")


def request_for(row: Row) -> Request:
    return Request(
        prompt=tuple(range(1, row["prompt"] + 1)),
        max_tokens=row["length"] + bool(row.get("stops")),
        sampler=always(row["sampler"]) if "sampler" in row else None,
        processors=(partial(Grammar, [row["processor"]]),) if "processor" in row else (),
        stops=(_alone(row),) if row.get("stops") else (),
    )


def _alone(row: Row) -> tuple[int, ...]:
    forced = row.get("sampler") or row.get("processor")
    return tuple(forced or row["prompt"] + 1 + at for at in range(row["length"]))
