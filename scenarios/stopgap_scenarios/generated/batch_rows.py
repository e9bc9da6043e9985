"""Requests leave a batch in every way, and those that come later keep their own settings."""

from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

from stopgap_harness.kit import batch_api
from stopgap_scenarios.generated._traffic import Row, expect_each_as_alone, new_engine, random_row

KINDS = [[], ["processor"], ["sampler"], ["processor", "sampler"]]


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    endings: list[Row] = [
        {},
        {"leaves": 3, "length": 4},
        *[{"stops": True}] * batch_api.has_stop_sequences(),
    ]
    # Beside a request that stays, the batch never empties.
    for ending, kind, staying in product(endings, KINDS[1:3], [None, *KINDS[:3]]):
        rows = [{"prompt": 2, "length": 1, "arrives": 0} | ending]
        rows += [{"prompt": 2, "length": 3, "arrives": 4, kind[0]: 20}]
        if staying is not None:
            rows += [{"prompt": 2, "length": 6, "arrives": 0} | dict.fromkeys(staying, 21)]
        yield {"rows": rows}
    for _ in range(12):
        # Two steps apart, no prefill overlaps another. That is the fault of processor_slots.
        ticks = range(0, chance.choice([5, 7, 9]), 2)
        yield {"rows": [random_row(chance, at, chance.choice(KINDS[:1] + KINDS)) for at in ticks]}


def observe(rows: list[Row]) -> None:
    expect_each_as_alone(new_engine(), rows)
