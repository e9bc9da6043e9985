"""A step that raises costs its own requests an error, and the server goes on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from random import Random
from typing import Any

from stopgap_harness.kit import control, expect, reciting_model
from stopgap_harness.kit.http.answers import Json
from stopgap_harness.kit.http.failures import NoReply, Refused, ServerDown
from stopgap_harness.kit.http.reciter import Said, reciter
from stopgap_harness.kit.http.routes import COMPLETION
from stopgap_harness.kit.reciting_model import NoLogits
from stopgap_scenarios.generated import padding_tokens
from stopgap_scenarios.generated._serving import ROUTE, ways

ERRORS = {
    error.__name__: error
    for error in (RuntimeError, ValueError, IndexError, TypeError, MemoryError, NoLogits)
}
PROMPT_TAIL = "pq"
# The fields of other requests. With a seed, one waits for the batch to empty.
NEIGHBOURS: list[list[Json]] = [[{}], [{}, {}], [{"seed": 1}]]


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    # Step 0 is in prefill, step 2 gives the first token, and step 4 is in decoding.
    for error, step in product(ERRORS, [0, 2, 4]):
        for way in ways(chance, ("batched", chance.choice(["seeded", "speculative"]))):
            if step or ERRORS[error] is not NoLogits:
                yield way | {"error": error, "step": step, "times": chance.choice([1, 1, 4])}
    for neighbours in NEIGHBOURS:
        way = {"path": "batched", "route": chance.choice(list(ROUTE)), "neighbours": neighbours}
        yield way | {"error": "RuntimeError", "step": 4, "times": 1}
    for way in ways(chance, ("batched", "seeded")):
        yield way | {"error": None, "step": 0, "times": 1}
    for way, must_recover in product(ways(chance), [False, True]):
        yield way | {"error": "always", "step": 0, "times": 3, "must_recover": must_recover}


def observe(
    path: str,
    route: str,
    error: str | None,
    step: int,
    times: int,
    neighbours: Sequence[Json] = (),
    must_recover: bool = False,
) -> None:
    """With no `error`, it is the detokenizer that may raise, outside the model's step."""
    if error == "always":
        expect_true_health(path, route, times, must_recover)
        return
    if error is None:
        with suppress(Refused):
            padding_tokens.observe(path, route, "sentencepiece", 0, 1, {})
        padding_tokens.server_for(path, "sentencepiece").check_serving()
        return
    server = reciter(path)
    said: list[Said] = [*f"{PROMPT_TAIL}abc"[:step], ERRORS[error]("planted")]
    for _ in range(times):
        failing = ROUTE[route], server.body(server.prompt(said) + PROMPT_TAIL, ROUTE[route])
        others = [(COMPLETION, server.body(server.prompt("xyz" * 4), **n)) for n in neighbours]
        answer, *beside = server.together(failing, *others)
        for each in (answer, *beside):
            if isinstance(each, NoReply):
                raise each
        expect(isinstance(answer, Refused), True, "the request ends in an error")
        server.check_serving()
        expect(server.say("xyz").text, "xyz", "the next reply")


def expect_true_health(path: str, route: str, times: int, must_recover: bool) -> None:
    usual = reciter(path)
    server = usual.server
    control(usual.say("a").text == "a" and server.health() == 200, "the server is healthy")
    reciting_model.broken.set()
    try:
        for _ in range(times):
            body = usual.body(usual.prompt("a"), ROUTE[route])
            with suppress(NoReply, Refused, ServerDown):
                server.receive(server.send(ROUTE[route].endpoint, body))
        expect(server.health(), 503, "/health while every forward pass raises")
    finally:
        reciting_model.broken.clear()
    if must_recover:
        expect(server.health(), 200, "/health once the model works again")
