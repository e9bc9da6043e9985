"""The entries of a reply's logprobs are its tokens, with their own log-probabilities."""

import math
from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

from stopgap_harness.kit import expect
from stopgap_harness.kit.http.reciter import PATHS, reciter
from stopgap_scenarios.generated._serving import ROUTE

# The likeliest token changes at each step, so that a sampler that is stuck picks others too.
ROLLS = [dict(zip(faces, (0.28, 0.26, 0.24, 0.22), strict=True)) for faces in ("wxyz", "zyxw") * 6]
ENDINGS: list[dict[str, Any]] = [{}, {"max_tokens": len(ROLLS)}, {"stop": "!"}]


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    routes = [name for name, route in ROUTE.items() if not route.stream]  # A stream has none.
    for path, route, top, temperature in product(PATHS, routes, [1, 2, 10], [0, 1]):
        fields = {"top_logprobs": top, "temperature": temperature, "logprobs": True}
        yield {"path": path, "route": route, "fields": fields | chance.choice(ENDINGS)}
    for path, route in product(PATHS, routes):
        yield {"path": path, "route": route, "fields": {"top_logprobs": 2, "temperature": 1}}


def observe(path: str, route: str, fields: dict[str, Any]) -> None:
    answer = reciter(path).say([*ROLLS, *fields.get("stop", "")], ROUTE[route], **fields)
    if answer.logprobs or fields.get("logprobs"):
        entries = answer.logprobs[: len(ROLLS)]
        named = "".join(token or "?" for token, _ in entries)
        expect(named == answer.text, True, "the entries name the reply's tokens")
        gaps = [value - math.log(roll[str(t)]) for (t, value), roll in zip(entries, ROLLS)]  # noqa: B905
        expect(max(map(abs, gaps)) < 0.01, True, "the entries give their tokens' probabilities")
