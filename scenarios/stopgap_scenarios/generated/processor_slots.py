"""Requests with and without logits processors overlap in prefill."""

from collections.abc import Iterator, Sequence
from itertools import product
from random import Random
from typing import Any

from stopgap_harness.kit import batch_api, expect, require
from stopgap_harness.kit.processors import Grammar
from stopgap_scenarios.generated._traffic import (
    Row,
    counter,
    expect_each_as_alone,
    new_engine,
    random_row,
    request_for,
)

KINDS = [[], ["processor"], ["sampler"]]


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for first, second, prompt in product(KINDS, KINDS, [1, 3]):
        rows = [{"prompt": 3, "length": 3, "arrives": 0} | dict.fromkeys(first, 20)]
        rows += [{"prompt": prompt, "length": 3, "arrives": 1} | dict.fromkeys(second, 21)]
        yield {"rows": rows}
    for _ in range(14):
        # One arrival a step: 0.31.2 reads out of bounds when larger groups meet in prefill.
        ticks = range(chance.randint(3, 5))
        yield {"rows": [random_row(chance, at, chance.choice(KINDS)) for at in ticks]}
    for slots in ([None, 20], [20, None], [None, 20, None], [[], 20]):
        yield {"slots": slots}


def observe(rows: Sequence[Row] = (), slots: list[Any] | None = None) -> None:
    """`slots` are those of one call of `insert`: what it passes, or the token to force."""
    if slots:
        _insert_together(slots)
        return
    engine = new_engine()
    # While one row has a processor and a sampler, the fault of batch_rows stays out of this.
    engine.submit(request_for({"prompt": 1, "length": 99, "processor": 30, "sampler": 30}))
    engine.step()
    expect_each_as_alone(engine, rows)


def _insert_together(slots: list[Any]) -> None:
    require(hasattr(batch_api.generate, "GenerationBatch"), "slots of None", since="0.31.2")
    generator = batch_api.new_generator(counter().model.module, None, ())
    processors = [[Grammar([slot])] if slot else slot for slot in slots]
    generator.insert([[1, 2] for _ in slots], [1] * len(slots), logits_processors=processors)
    tokens = [response.token for _ in range(4) for response in batch_api.step(generator)]
    expect(tokens, [slot or 3 for slot in slots], "the first token of each request")
