"""Each field at, beside and beyond its limits, and empty, null, NaN and of the wrong type."""

from collections.abc import Iterator
from random import Random
from typing import Any

from stopgap_harness.kit.http.reciter import IDS
from stopgap_scenarios.generated._serving import ROUTE, as_json, try_fields, ways

TOKENS = len(IDS)
NAN, INF = as_json(float("nan")), as_json(float("inf"))
WRONG_TYPES: list[Any] = [None, "x", "", [], [1], {}, True]
PENALTIES = ("repetition", "presence", "frequency")
# By field: values that must be served, and values that may be served or refused.
VALUES: dict[str, tuple[list[Any], list[Any]]] = {
    "temperature": ([0, 1e-3, 1, 2.0], [-1, -1e-9, 1e-320, 1e39, 10**400, INF]),
    "top_p": ([0, 0.5, 1], [-0.1, 1.01, INF]),
    "min_p": ([0, 0.5, 1], [-0.1, 1.01, INF]),
    "top_k": ([0, 1, TOKENS - 1], [-1, TOKENS, TOKENS + 1, 2**31, 2**64, 1.5]),
    "max_tokens": ([1, 2**31], [0, -1, -2, 2**63, 1.0]),
    "max_completion_tokens": ([1, None], [0, -1, 1.0]),
    "num_draft_tokens": ([1], [0, -1, 1.5]),
    "seed": ([0, 2**32, 2**64 - 1, None], [-1, 2**64, 1.5]),
    "top_logprobs": ([1, 10], [0, -1, -2, 11, 12, TOKENS + 1]),
    "logprobs": ([False, True], [1]),
    "stop": ([None, [], "z", ["z", "zz"]], [5, [""], ["z", None], [["z"]], "\ud800", {"z": 1}]),
    "logit_bias": (
        [None, {}, {"0": 1}, {str(TOKENS - 1): -100}],
        [{"x": 1}, {"1": None}, {"1": "x"}, {"1": [1]}, {"1": INF}, {"-1": 1}, {str(2**64): 1}],
    ),
    **{f"{kind}_penalty": ([0, 1.1], [-1, 1e39, 10**400, INF]) for kind in PENALTIES},
    **{f"{kind}_context_size": ([0, 1], [-1, 2**31, 2**64, 1.5]) for kind in PENALTIES},
    **{field: ([None], [7, [7], {"a": 7}]) for field in ("tools", "chat_template_kwargs")},
    "role_mapping": ([None], [7]),
    "adapters": ([None], [7]),
    "model": (["default_model"], [7]),
    "draft_model": (["default_model"], [7]),
}
# Nothing right can come of these: MLX does not check indices, and NaN spoils every logit.
MUST_BE_REFUSED = [
    *({"logit_bias": {str(id): 1}} for id in (TOKENS, TOKENS + 1)),
    {"logit_bias": {"1": NAN}},
    *({field: NAN} for field in ("temperature", "min_p", *(f"{k}_penalty" for k in PENALTIES))),
]
PROMPTS: list[Any] = ["", None, 7, [], [1], [[1]], ["a", "b"], {}, "\ud800"]
MESSAGES: list[Any] = [*PROMPTS, [{}], [{"role": "user"}], [{"role": "user", "content": [7]}]]


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    paths = ("batched", "seeded")
    for field, (right, doubtful) in VALUES.items():
        # A sampler's fields act only at a temperature, and a context's size only with its penalty.
        others = {"temperature": 1, field.replace("context_size", "penalty"): 1.1}
        others = {key: value for key, value in others.items() if key != field}
        for way in ways(chance, ("speculative",) if "draft" in field else paths):
            way |= (
                {"route": "chat/completions"} if field.startswith(("tools", "chat", "role")) else {}
            )
            for value in right:
                yield way | {"fields": {field: value} | others, "must_be": "served"}
            for value in [*doubtful, NAN]:
                beside = {"beside": True} if way["path"] == "batched" and value != NAN else {}
                yield way | {"fields": {field: value} | others} | beside
        for value in WRONG_TYPES:
            if field not in ("model", "draft_model", "adapters") or not isinstance(value, str):
                yield chance.choice([*ways(chance, paths)]) | {"fields": {field: value} | others}
    for fields in MUST_BE_REFUSED:
        for way in ways(chance, paths):
            yield way | {"fields": fields | {"temperature": 1} | fields, "must_be": "refused"}
    for route in ROUTE:
        for value in [*WRONG_TYPES, False, 0, {"include_usage": True}, {"other": 1}]:
            yield {"path": "batched", "route": route, "fields": {"stream_options": value}}
        field, values = ("messages", MESSAGES) if "chat" in route else ("prompt", PROMPTS)
        for value in values:
            yield {"path": chance.choice(paths), "route": route, "fields": {field: value}}


observe = try_fields
