"""A prompt that the server's cache holds exactly gets the reply that it gets cold."""

from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

from stopgap_harness.kit import expect
from stopgap_harness.kit.http.reciter import reciter
from stopgap_scenarios.generated._serving import ROUTE

TEXT = "abcdefghijkl"


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    seeds = [None, 1]
    for cache, first, second, route in product([None, "window", "recurrent"], seeds, seeds, ROUTE):
        lengths = [chance.choice([1, 2, 5]), chance.choice([1, 3]), 2]
        yield {"cache": cache, "seeds": [first, second, second], "route": route, "lengths": lengths}
    for route in ROUTE:
        yield {"seeds": [None] * 2, "route": route, "lengths": [3, 2], "path": "speculative"}


def observe(
    seeds: list[int | None],
    route: str,
    lengths: list[int],
    cache: str | None = None,
    path: str = "batched",
) -> None:
    """Each turn's prompt is the last one plus its reply. `cache` is the model's second layer's."""
    server = reciter(path, config={"second_cache": cache})
    prompt, done = server.prompt(TEXT), 0
    for turn, (seed, length) in enumerate(zip(seeds, lengths, strict=True), start=1):
        for _ in range(2):  # The second time, the cache holds the prompt and more.
            answer = server.complete(
                prompt + TEXT[:done], ROUTE[route], max_tokens=length, seed=seed
            )
            if path != "speculative":  # There, the fault of speculation_caches spoils the text.
                expect(answer.text, TEXT[done : done + length], f"the reply in turn {turn}")
        done += length
