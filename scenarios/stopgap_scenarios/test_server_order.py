"""What a request asks of the server does not depend on the request before it."""

import re
from collections.abc import Sequence
from typing import Any

from stopgap_harness.kit import Record, Server, control, expect, scenario
from stopgap_harness.kit.http.client import CHAT, RESPONSE_ROUTES, ROUTES, Route
from stopgap_harness.served_model.script import REASONING, Cue

BIAS: dict[str, Any] = {"logit_bias": {str(ord("q")): 10}}
BUDGET = 300
# Some servers count the token that they force.
WITHIN_BUDGET = (BUDGET - 1, BUDGET)
UNSUPPORTED = "thinking_budget: it accepts the field and never applies it"


@scenario("server-processor-order", faulty_in=">=0.31.2,<0.32.0")
def test_logit_bias_survives_a_plain_request(server: Server) -> None:
    """A request's logit_bias acts on all its tokens, also after a request without one."""

    def biased(route: Route) -> str:
        return server.ask(Cue.P_OR_Q, route, 4, **BIAS).text

    def after_a_plain_request(route: Route) -> str:
        server.ask(Cue.P_OR_Q, route, 4)
        return biased(route)

    # The fault ends with the request that it hits, so the second of two starts clean.
    alone = {route: [biased(route), biased(route)][1] for route in server.taking(BIAS)}
    applied = {route.endpoint for route, text in alone.items() if text != "pppp"}
    routes = [route for route in alone if route.endpoint in applied]
    server.require(
        bool(routes), "logit_bias: it accepts the field and never applies it", since="0.30.7"
    )
    control("qqqq" in alone.values(), "alone, the bias picks every token")

    server.expect_all({str(route): after_a_plain_request(route) for route in routes}, "qqqq")


@scenario("server-thinking-budget-order")
def test_thinking_budget_survives_a_plain_request(server: Server, record: Record) -> None:
    """A thinking_budget of 300 ends the reasoning there, also after a request without one."""
    expect_budget(server, ROUTES, record)


@scenario("server-responses-thinking-budget")
def test_thinking_budget_on_responses(server: Server, record: Record) -> None:
    """The same, on /v1/responses."""
    server.require_responses()
    expect_budget(server, RESPONSE_ROUTES, record)


def expect_budget(server: Server, routes: Sequence[Route], record: Record) -> None:
    def reasoning_tokens(route: Route, most: int = len(REASONING) + 8, **fields: int) -> int:
        answer = server.ask(Cue.THINKS, route, most, **fields)
        return len(re.findall(r"r\d+\.", answer.reasoning + answer.text))

    def budgeted(route: Route) -> int:
        return reasoning_tokens(route, thinking_budget=BUDGET)

    if server.is_ours:  # No release has the field so far, and short replies show that sooner.
        short = [reasoning_tokens(CHAT, 12, thinking_budget=2) for _ in range(2)]
        server.require(min(short) <= 2, UNSUPPORTED)

    taken = server.taking({"thinking_budget": BUDGET}, routes)
    alone = {route: (budgeted(route), budgeted(route)) for route in taken}
    # An endpoint may not show the reasoning, or not have the field. Streaming must not matter.
    applied = {route.endpoint for route, pair in alone.items() if set(pair) - {0, len(REASONING)}}
    counts = {}
    for route in taken:
        if route.endpoint in applied:
            control(reasoning_tokens(route) > BUDGET, "with no budget, the model reasons longer")
            counts[str(route)] = [alone[route][1], budgeted(route)]
    server.require(bool(counts), UNSUPPORTED)

    worst = max(after for _, after in counts.values())
    record(budget=BUDGET, reasoning_tokens=worst, first_and_after_a_plain_request=counts)
    wrong = {route: pair for route, pair in counts.items() if set(pair) - set(WITHIN_BUDGET)}
    what = f"routes that miss a budget of {BUDGET}, with the reasoning tokens [first, after plain]"
    expect(wrong, {}, what)
