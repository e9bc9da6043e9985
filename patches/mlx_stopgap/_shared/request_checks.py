"""What a request must satisfy before it may join a batch. Each failure names its field."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from .server import BadRequest

_LARGEST_INDEX = 2**31 - 1
# Far enough inside float32 that logits can still be scaled by it.
_LARGEST_NUMBER = 1e30
# All other requests wait while the server builds a matcher for one request's stops.
_LONGEST_STOPS = 10_000
_counted: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) <= _LARGEST_NUMBER


def _is_temperature(value: Any) -> bool:
    return _is_number(value) and (value == 0 or value >= 1 / _LARGEST_NUMBER)


def _whole(least: int, most: int) -> tuple[Callable[[Any], bool], str]:
    def test(value: Any) -> bool:
        return isinstance(value, int) and least <= value <= most

    return test, f"a whole number from {least} to {most}"


def _are_stops(value: Any) -> bool:
    stops = value if isinstance(value, list) else [value or ""]
    # A lone surrogate is valid JSON, and no tokenizer takes it.
    valid = all(isinstance(s, str) and s.encode(errors="replace").decode() == s for s in stops)
    return valid and sum(map(len, stops)) <= _LONGEST_STOPS


def _is_bias(value: Any) -> bool:
    try:
        return all(int(id) >= 0 and float(bias) <= _LARGEST_NUMBER for id, bias in value.items())
    except (AttributeError, OverflowError, TypeError, ValueError):
        return False


_NUMBER = _is_number, f"a number of size {_LARGEST_NUMBER:g} at most"
_TEXT = (lambda value: isinstance(value, str)), "a string"
# Only what the server's own validation misses, or reports under another name.
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "temperature": (_is_temperature, f"0, or from {1 / _LARGEST_NUMBER:g} to {_LARGEST_NUMBER:g}"),
    **dict.fromkeys(["top_p", "min_p"], _NUMBER),
    **{f"{kind}_penalty": _NUMBER for kind in ("repetition", "presence", "frequency")},
    **{
        f"{kind}_context_size": _whole(0, _LARGEST_INDEX)
        for kind in ("repetition", "presence", "frequency")
    },
    **dict.fromkeys(["max_tokens", "max_completion_tokens"], _whole(1, 2**63 - 1)),
    "seed": _whole(0, 2**64 - 1),
    "top_logprobs": ((lambda value: value is not True), "a whole number"),
    "stop": (_are_stops, f"a string or a list of them, of up to {_LONGEST_STOPS} valid characters"),
    "logit_bias": (_is_bias, "an object from token ids to numbers"),
    **dict.fromkeys(["model", "draft_model", "adapters"], _TEXT),
}


def check_fields(body: dict[str, Any]) -> None:
    """The checks that need no model."""
    if body.get("max_completion_tokens") is not None:
        body = body | {"max_tokens": None}  # No witness: it lets through what mlx-lm serves.
    for field, value in body.items():
        if value is not None and field in _RULES and not _RULES[field][0](value):
            raise BadRequest(field, f"must be {_RULES[field][1]}")


def stream_options(options: Any) -> dict[str, Any] | None:
    """In the form that the handler needs at the end of a stream."""
    if not options:  # Some languages write an empty list and an empty object alike.
        return None
    if not isinstance(options, dict):
        raise BadRequest("stream_options", "must be an object")
    return {"include_usage": False} | options


def check_against_model(arguments: Any, vocabulary: int) -> None:
    if arguments.sampling.temperature and arguments.sampling.top_k >= vocabulary:
        raise BadRequest("top_k", f"must be less than the vocabulary size, {vocabulary}")
    # MLX does not check indices: such a bias would be added to some other memory.
    if max(arguments.logits.logit_bias or [0]) >= vocabulary:
        raise BadRequest("logit_bias", f"token ids must be less than {vocabulary}")


def vocabulary_size(model: Any, tokenizer: Any) -> int:
    """The model's own figure where it has one, as a tokenizer's can be smaller or larger."""
    settings = getattr(getattr(model, "language_model", model), "args", None)
    if size := getattr(settings, "vocab_size", None):
        return int(size)
    if tokenizer not in _counted:  # Counting is slow.
        _counted[tokenizer] = len(tokenizer._tokenizer)
    return _counted[tokenizer]


# Stock serves some wrong values of these, where they happen to have no effect.
REFUSED = (*_RULES, "top_k", "prompt", "messages")
