"""Each field of a request at, beside and beyond its limits, and null, NaN and of a wrong type."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stopgap_harness.kit.http.answers import Json
from stopgap_harness.kit.http.reciter import IDS
from stopgap_harness.served_model.folder import write_model

# A field's name and its value. Reports are strict JSON, so these stand for what JSON lacks.
Field = list[Any]
_NAN, _INF, _SURROGATE = "<nan>", "<inf>", "<lone surrogate>"
ABSENT, _EXITING = "<absent>", "<a model that exits as it loads>"
_STANDS_FOR = {_NAN: float("nan"), _INF: float("inf"), _SURROGATE: "\ud800"}

_TOKENS = len(IDS)
_WRONG_TYPES: list[Any] = [None, "x", "", [], [1], {}, True, _NAN]
_MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]")
_PENALTIES = ("repetition", "presence", "frequency")
_PROMPTS: list[Any] = [7, ["a", "b"], _SURROGATE, ABSENT]
# By field: values that must be served, and values that may be served or refused.
_VALUES: dict[str, tuple[list[Any], list[Any]]] = {
    "temperature": ([0, 1e-3, 1, 2.0], [-1, -1e-9, 1e-320, 1e39, 10**400, _INF]),
    "top_p": ([0, 0.5, 1], [-0.1, 1.01, _INF]),
    "min_p": ([0, 0.5, 1], [-0.1, 1.01, _INF]),
    "top_k": ([0, 1, _TOKENS - 1], [-1, _TOKENS, _TOKENS + 1, 2**31, 2**64, 1.5]),
    "max_tokens": ([1, 2**31], [0, -1, -2, 2**63, 1.0]),
    "max_completion_tokens": ([1], [0, -1, 1.0]),
    "num_draft_tokens": ([1], [0, -1, 1.5]),
    "seed": ([0, 2**32, 2**64 - 1, -1], [-(2**64), 2**64, 1.5]),
    "top_logprobs": ([1, 10, 20], [0, -1, -2, 21, _TOKENS + 1]),
    "logprobs": ([False, True], [0, 1, -1]),
    "stream": ([True], []),
    "stop": ([[], "z", ["z", "zz"]], [5, [""], ["z", None], [["z"]], _SURROGATE, {"z": 1}]),
    "logit_bias": (
        [{}, {"0": 1}, {str(_TOKENS - 1): -100}],
        [{"x": 1}, {"1": None}, {"1": "x"}, {"1": [1]}, {"1": _INF}, {"-1": 1}, {str(2**64): 1}],
    ),
    "repetition_penalty": ([0, 1.1], [-1, 1e39, 10**400, _INF]),
    **{f"{kind}_penalty": ([0, 1.1, -1], [-3, 1e39, 10**400, _INF]) for kind in _PENALTIES[1:]},
    **{f"{kind}_context_size": ([0, 1], [-1, 2**31, 2**64, 1.5]) for kind in _PENALTIES},
    **{field: ([None], [7, [7], {"a": 7}]) for field in ("tools", "chat_template_kwargs")},
    "role_mapping": ([None], [7]),
    "adapters": ([None], [7]),
    "model": (["default_model"], [7, _EXITING]),
    "draft_model": (["default_model"], [7]),
    "stream_options": ([{"include_usage": True}], [False, 0, {"other": 1}]),
    "prompt": ([["a"], [1], [[1]]], [*_PROMPTS, [-1], [_TOKENS]]),
    "messages": (
        [],
        [
            *_PROMPTS,
            [[1]],
            [{}],
            [{"role": "user"}],
            [{"role": "user", "content": [7]}],
            [{"content": "a"}],
        ],
    ),
    "xtc_probability": ([0, 0.0, 1e-9, 1, 1.0], [-1e-9, -1, 1 + 1e-9, 2, 1e300, _INF]),
    "xtc_threshold": ([0, 1e-9, 0.5], [-1e-9, -1, 0.5 + 1e-9, 0.75, 1, 1.0, 2, 1e300, _INF]),
}
# Nothing right can come of these: MLX does not check indices, and NaN spoils every logit.
_MUST_BE_REFUSED: list[Field] = [
    *(["logit_bias", {str(id): 1}] for id in (_TOKENS, _TOKENS + 1)),
    ["logit_bias", {"1": _NAN}],
    *([name, _NAN] for name in ("temperature", "min_p", *(f"{k}_penalty" for k in _PENALTIES))),
]
# Any text could be the name of a model, which the server would then look for.
_NAMES_OF_MODELS = ("model", "draft_model", "adapters")


def _fields(is_xtc: bool) -> Iterator[Field]:
    for name, (right, doubtful) in _VALUES.items():
        if name.startswith("xtc") == is_xtc:
            is_a_name = name in _NAMES_OF_MODELS
            wrong = [each for each in _WRONG_TYPES if not (is_a_name and each in ("x", ""))]
            yield from ([name, value] for value in [*right, *doubtful, *wrong])


FIELDS = [*_fields(is_xtc=False), *_MUST_BE_REFUSED]
XTC_FIELDS = [*_fields(is_xtc=True)]


def must_be_served(field: Field) -> bool:
    if field[1] is None:  # It stands for the default.
        return field[0] not in ("prompt", "messages")
    # As text, since Python takes 1, 1.0 and True for equal.
    return repr(field[1]) in map(repr, _VALUES[field[0]][0])


def must_be_refused(field: Field) -> bool:
    return field in _MUST_BE_REFUSED


def in_a_request(field: Field) -> Json:
    """With the other fields that it needs in order to act."""
    name, value = field
    others: Json = {"temperature": 1, name.replace("context_size", "penalty"): 1.1}
    if name.startswith("xtc"):
        others |= {"xtc_probability": 1.0, "xtc_threshold": 0.1}
        # With a threshold of 0 any token may come, and a marker would bring in other faults.
        others["logit_bias"] = {str(IDS[marker]): -100 for marker in _MARKERS}
    return others | {name: _spelled_out(value)}


def _spelled_out(value: Any) -> Any:
    if value == _EXITING:
        return _exiting_model().name
    if isinstance(value, dict):
        return {key: _spelled_out(each) for key, each in value.items()}
    return _STANDS_FOR.get(value, value) if isinstance(value, str) else value


@cache
def _exiting_model() -> TemporaryDirectory[str]:
    """olmo's module calls `sys.exit` where ai2-olmo is not installed."""
    folder = TemporaryDirectory()
    write_model(Path(folder.name), model_type="olmo")
    return folder
