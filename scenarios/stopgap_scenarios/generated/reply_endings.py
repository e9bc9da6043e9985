"""A reply that ends like the start of a stop or a marker is delivered whole."""

from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

from stopgap_harness.kit import expect
from stopgap_harness.kit.http.reciter import PATHS, reciter
from stopgap_harness.served_model.script import END, OTHER_END
from stopgap_scenarios.generated._serving import ROUTE

# How the reply ends, and the request's stops.
ENDINGS: list[tuple[list[str], list[str]]] = [
    (["b"], ["b!"]),
    (["ab"], ["b!"]),
    (["E", "ND"], ["!", "END!"]),
    (["b", "b"], ["b!", "bb!"]),
    (["<"], []),
    (["<th"], []),
    (["<tool"], ["z"]),
    (["</"], []),
]


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for (ending, stops), path, route in product(ENDINGS, PATHS, ROUTE):
        way = {"path": path, "route": route, "end": chance.choice([END, OTHER_END])}
        is_thinking = "chat" in route and chance.random() < 0.4
        yield way | {"said": ["a", *ending], "stops": stops, "is_thinking": is_thinking}


def observe(
    path: str, route: str, said: list[str], stops: list[str], end: str, is_thinking: bool
) -> None:
    server = reciter(path)
    # After a question mark, the chat template opens the reasoning.
    opening = ["?", "<think>"] if is_thinking else []
    prompt = server.prompt([*opening, *said, end]) + "?" * is_thinking
    answer = server.complete(prompt, ROUTE[route], stop=stops)
    expect(answer.reasoning if is_thinking else answer.text, "".join(said), "the reply")
