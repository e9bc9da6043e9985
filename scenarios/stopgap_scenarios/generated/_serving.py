"""What the families for the server share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from random import Random
from typing import Any

from stopgap_harness.kit import expect, violation
from stopgap_harness.kit.batch_api import generate
from stopgap_harness.kit.http.answers import Answer, Json
from stopgap_harness.kit.http.failures import CutShort, Dropped, Refused
from stopgap_harness.kit.http.reciter import PATHS, reciter
from stopgap_harness.kit.http.routes import CHAT, COMPLETION, ROUTES
from stopgap_harness.wire.observations import refusal_of

ROUTE = {str(route): route for route in ROUTES}
TOOLS = [{"type": "function", "function": {"name": "f"}}]


def ways(chance: Random, paths: tuple[str, ...] = PATHS) -> Iterator[dict[str, Any]]:
    """Each path, on one of the routes."""
    for path in paths:
        yield {"path": path, "route": chance.choice(list(ROUTE))}


def as_json(value: Any) -> Any:
    """Reports are strict JSON, so an input names the numbers that JSON lacks."""
    return f"<{value}>" if isinstance(value, float) and not math.isfinite(value) else value


def from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: from_json(each) for key, each in value.items()}
    return float(value[1:-1]) if value in ("<nan>", "<inf>", "<-inf>") else value


def try_fields(path: str, route: str, fields: Json, must_be: str = "", beside: bool = False) -> Any:
    """Send a request whose first field may be wrong. Whatever it gets, the others are served.

    `must_be` is "served", "refused", or empty if either will do. `beside` gives it a neighbour.
    """
    server = reciter(path)
    body = server.body(server.prompt("ab"), ROUTE[route], max_tokens=3) | from_json(fields)
    if beside:
        neighbour, answer = server.together(
            (COMPLETION, server.body(server.prompt("xyz"))), (ROUTE[route], body)
        )
        expect(getattr(neighbour, "text", type(neighbour).__name__), "xyz", "its neighbour's reply")
    else:
        try:
            answer = server.complete("", ROUTE[route], **body)
        except Refused as refused:
            answer = refused
    server.check_serving()
    if isinstance(answer, Refused) and answer.status < 500:
        expect(must_be != "served", True, "the request is served")
        return refusal_of(next(iter(fields)))
    if not isinstance(answer, Answer):
        raise answer
    expect(must_be != "refused", True, "the request is refused")
    if must_be == "served":
        expect("ab".startswith(answer.text) and bool(answer.text), True, "the reply is the model's")
    return "served"


@cache
def sets_reasoning_apart() -> bool:
    """Up to 0.31.1 the server does so only if the prompt opened it."""
    return bool(reciter().say(["<think>", "a", "</think>", "."], CHAT).reasoning)


def searches_text() -> bool:
    """Up to 0.31.3 the server knows a marker only by its own tokens."""
    return hasattr(generate, "TextStateMachine")


@contextmanager
def reply_is_owed() -> Iterator[None]:
    """For a scenario: the request is good, so it is the bug if the server gives up on it."""
    try:
        yield
    except (CutShort, Dropped, Refused) as failure:
        violation(f"the request gets no reply: {failure}")
