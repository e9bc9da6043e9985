"""A request with XTC is served, and keeps its newline and every end token."""

from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

from stopgap_harness.kit import expect
from stopgap_harness.kit.http.reciter import IDS, reciter
from stopgap_harness.served_model.script import END, OTHER_END
from stopgap_scenarios.generated._serving import ROUTE, ways

# The likeliest token, and the reply if XTC spares it or, for a plain token, leaves only "c".
REPLIES = {"\n": "a\n.", END: "a", OTHER_END: "a", "b": "ac."}
# Many tokenizers put a token first, and the newline then comes to two.
_FIRST, _TEXT = "<|role|>", {"Sequence": {"id": "A", "type_id": 0}}
TWO_TOKENS = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": _FIRST, "type_id": 0}}, _TEXT],
    "pair": [_TEXT],
    "special_tokens": {_FIRST: {"id": _FIRST, "ids": [IDS[_FIRST]], "tokens": [_FIRST]}},
}


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for likeliest, others in product(REPLIES, [{}, {"top_k": 5, "top_p": 0.99}]):
        # Speculation samples several rows at once, and so meets the fault of xtc_rows.
        for way in ways(chance, ("batched", "seeded")):
            yield way | {"likeliest": likeliest, "fields": others}
    for likeliest in REPLIES:
        for way in ways(chance, ("batched", "seeded")):
            yield way | {"likeliest": likeliest, "fields": {}, "long_newline": True}


def observe(
    path: str, route: str, likeliest: str, fields: dict[str, Any], long_newline: bool = False
) -> None:
    server = reciter(path, **{"tokenizer": {"post_processor": TWO_TOKENS}} if long_newline else {})
    xtc = {"xtc_probability": 1.0, "xtc_threshold": 0.1, "temperature": 0.01}
    said = ["a", {likeliest: 0.6, "c": 0.35, "d": 0.05}, "."]
    expect(server.say(said, ROUTE[route], **xtc, **fields).text, REPLIES[likeliest], "the reply")  # type: ignore[arg-type]
