"""The replies that the probe of `server-markers` has its model give."""

from typing import Any

from .._shared.server import mlx_server
from .server import Server, two_ways
from .vocabulary import CALL_END, CALL_START

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_CALL = [_OPEN, CALL_START, CALL_END, _CLOSE]
_TOOLS: dict[str, Any] = {"tools": [{"function": {"name": "f"}}]}

# What the model says, the request's fields, and how many calls that is. The rest is content.
_CASES: list[tuple[list[str], dict[str, Any], int]] = [
    (["c", _OPEN, "x"], {}, 0),
    (["c", _OPEN, "x"], _TOOLS, 0),
    (["c", "</think>", _CLOSE, "x"], _TOOLS, 0),
    ([_OPEN, CALL_START, _CLOSE], _TOOLS, 0),
    (["c", _OPEN, CALL_START, "x"], _TOOLS | {"max_tokens": 4}, 0),
    (_CALL, {}, 0),
    (_CALL, _TOOLS | {"tool_choice": "none"}, 0),
    (_CALL, _TOOLS, 1),
]


def misreads_one(server: Server) -> bool:
    for turn, (said, fields, calls) in enumerate(_CASES):
        server.recite("a", *said)
        for way in two_ways(turn):
            answer = server.ask("a", **way | fields | {"chat": True})
            if (answer.text, answer.calls) != ("" if calls else "".join(said), calls):
                return True
    server.recite("a", "c")
    # Up to 0.31.1, it takes `server-text-matching` too to mend a request with a stop.
    stops = [None] if hasattr(mlx_server(), "stopping_criteria") else [None, "x"]
    for role in ("user", "system", "tool"):
        messages = [{"role": role, "content": "<think>"}, {"role": "user", "content": "a"}]
        if any(server.ask("", chat=True, messages=messages, stop=s).text != "c" for s in stops):
            return True
    server.recite("a", "<think>", "r", *_CALL, "</think>")
    answer = server.ask("a", chat=True, **_TOOLS)
    # Up to 0.31.3, the server takes the call for reasoning.
    return bool(answer.calls and answer.reasoning and answer.text)


def loses_what_follows_a_call(server: Server) -> bool:
    """For a format with no closing marker, such as Mistral's."""
    server.recite("a", _OPEN, CALL_START, CALL_END, "x")
    answer = server.ask("a", chat=True, **_TOOLS)
    return (answer.text, answer.calls) != ("x", 1)
