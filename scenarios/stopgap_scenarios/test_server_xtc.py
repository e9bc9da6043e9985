"""XTC from the request's fields to the reply's tokens."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from stopgap_harness.kit import (
    Record,
    Server,
    control,
    expect,
    goodness_of_fit,
    inputs,
    scenario,
    violation,
)
from stopgap_harness.kit.http.client import RESPONSE_ROUTES, ROUTES, Route
from stopgap_harness.kit.http.failures import Dropped
from stopgap_harness.served_model.script import DIE, Cue

XTC: dict[str, Any] = {"xtc_probability": 1.0, "xtc_threshold": 0.1}
# Of A, B and C, which pass the threshold, only C stays. D is below it.
SHIFTED = (0, 0, 0.75, 0.25)
# So cold that the likeliest token that is left always wins, even under a sampler that is stuck.
COLD = 0.01
POSITIONS = 6
REPLIES = 24


@scenario("server-xtc-shift", faulty_in=">=0.30.7,<0.32.0", may_crash=True)
def test_shift(server: Server, record: Record) -> None:
    """With XTC, only C and D are sampled, 3 to 1, at every position."""
    expect_shift(server, ROUTES, record)


@scenario("server-responses-xtc", may_crash=True)
def test_shift_on_responses(server: Server, record: Record) -> None:
    """The same, on /v1/responses."""
    server.require_responses()
    expect_shift(server, RESPONSE_ROUTES, record)


@scenario("server-xtc-beside", faulty_in=">=0.30.7,<0.32.0", may_crash=True)
def test_beside_other_requests(server: Server) -> None:
    """In one batch, each request gets its own XTC threshold, or none."""
    require_xtc(server)
    fields = {"C": XTC, "B": XTC | {"xtc_threshold": 0.2}, "A": {}}
    asks = [
        partial(server.ask, Cue.DIE, route, 12, temperature=COLD, **each)
        for route in ROUTES
        for each in fields.values()
    ]

    with server.must_survive("requests with and without XTC"):
        said = ["".join(sorted(set(answer.text))) for answer in server.together(asks)]

    expect(said, [*fields] * len(ROUTES), "the tokens that each request got")


@scenario("server-xtc-spared", faulty_in=">=0.30.7,<0.32.0", may_crash=True)
@inputs(
    "server",
    "says_what_the_model_said",
    {"sampling": "XTC", "choice": "a newline"},
    {"sampling": "XTC", "choice": "the other end", "path": "seeded"},
)
def test_newline_and_end_survive(server: Server) -> None:
    """XTC removes neither a newline nor an end-of-sequence token, however likely it is."""
    require_xtc(server)
    replies = {Cue.LIKELY_NEWLINE: "J\nK", Cue.LIKELY_END: "L"}
    if server.is_ours:  # Not every server reads a list of end tokens.
        replies[Cue.LIKELY_OTHER_END] = "M"

    for cue, reply in replies.items():
        control(server.ask(cue).text == reply, f"without XTC, the reply is {reply!r}")
        server.expect_all(server.texts(cue, temperature=COLD, **XTC), reply)


@scenario("server-xtc-seed", faulty_in=">=0.30.7,<0.32.0", may_crash=True)
def test_a_seed_repeats(server: Server) -> None:
    """With XTC on half of the steps, the same seed gives the same reply."""
    require_xtc(server)

    def replies(**fields: Any) -> set[str]:
        return set(server.texts(Cue.DIE, max_tokens=12, temperature=1, seed=7, **fields).values())

    server.require(len(replies()) == 1, "seed", since="0.30.7")
    expect(len(replies(xtc_probability=0.5, xtc_threshold=0.1)), 1, "different replies")


@scenario("server-xtc-validation", faulty_in=">=0.30.7", may_crash=True)
@inputs(
    "server",
    "goes_on_serving",
    {"xtc_field": ["xtc_threshold", 0.75]},
    {"xtc_field": ["xtc_threshold", 0.75], "path": "seeded"},
)
def test_a_threshold_out_of_range(server: Server) -> None:
    """An xtc_threshold outside 0 to 0.5 gets a 400, and the server lives."""
    expect_refusals(server, "xtc_threshold", [0.7, 0.51, 1.5, -0.1])


@scenario("server-xtc-probability", faulty_in=">=0.30.7,<0.32.1", may_crash=True)
def test_a_probability_out_of_range(server: Server) -> None:
    """An xtc_probability outside 0 to 1 gets a 400, and the server lives."""
    expect_refusals(server, "xtc_probability", [1.5, -0.1])


@scenario("server-xtc-whole-numbers", faulty_in=">=0.30.7")
def test_whole_numbers(server: Server) -> None:
    """The XTC fields may be written 1 and 0, as JavaScript writes 1.0 and 0.0."""
    routes = server.taking(XTC | {"temperature": 0})
    control(status(server, routes[0], XTC | {"temperature": 0}) == 200, "1.0 and 0.1 are served")

    whole = {"temperature": 0, "xtc_probability": 1, "xtc_threshold": 0}
    server.expect_all({str(route): status(server, route, whole) for route in routes}, 200, "status")


def require_xtc(server: Server, routes: Sequence[Route] = ROUTES) -> None:
    """Also the first XTC request of each scenario, and so the one that may end the server."""
    plain = server.ask(Cue.DIE, routes[0], max_tokens=4, temperature=COLD)
    control(plain.text == "AAAA", "without XTC, the likeliest token wins")
    with server.must_survive("a request with XTC"):
        taken = server.taking(XTC | {"temperature": COLD}, routes)
        texts = server.texts(Cue.DIE, taken, max_tokens=4, temperature=COLD, **XTC)
    server.require(
        bool(set(texts.values()) - {"AAAA"}),
        "XTC: it accepts the fields and never applies them",
        since="0.30.7",
    )
    server.expect_all(texts, "CCCC", "the likeliest token that XTC leaves")


def expect_shift(server: Server, routes: Sequence[Route], record: Record) -> None:
    require_xtc(server, routes)
    plain = server.ask(Cue.DIE, routes[0], 64, temperature=1).text
    asks = [
        partial(server.ask, Cue.DIE, routes[n % len(routes)], POSITIONS, temperature=1, **XTC)
        for n in range(REPLIES)
    ]
    texts = [answer.text for answer in server.together(asks)]
    expect(set("".join(texts)) - {"C", "D"}, set(), "tokens that XTC should have removed")

    # A sampler that is stuck on one draw has no proportions. That is the fault of seed-frozen.
    record(proportions_checked=len(set(plain)) > 1)
    if len(set(plain)) > 1:
        control(
            not goodness_of_fit.misfits({"plain": sample(plain, [*DIE.values()])}),
            "plain sampling fits",
        )
        columns = {f"at {n + 1}": "".join(text[n] for text in texts) for n in range(POSITIONS)}
        columns["all positions"] = "".join(texts)
        samples = {name: sample(column, SHIFTED) for name, column in columns.items()}
        record(**goodness_of_fit.summary(samples))
        expect(goodness_of_fit.misfits(samples), [], "samples that do not fit")


def sample(text: str, expected: Sequence[float]) -> goodness_of_fit.Sample:
    return goodness_of_fit.Sample([ord(letter) - ord("A") for letter in text], expected)


def expect_refusals(server: Server, field: str, values: Sequence[float]) -> None:
    # At temperature 0 XTC is skipped, so this cannot meet a fault of XTC itself.
    routes = server.taking(XTC | {"temperature": 0})

    for value in values:
        with server.must_survive(f"{field} {value}"):
            wrong = {"temperature": 1} | XTC | {field: value}
            statuses = {str(route): status(server, route, wrong) for route in routes}
        if not server.is_ours and set(statuses.values()) == {200}:
            require_xtc(server)  # A server without XTC has nothing to validate.
        server.expect_all(statuses, 400, f"status for {field} {value}")


def status(server: Server, route: Route, fields: dict[str, Any]) -> int:
    try:
        refused = server.refusal(route, fields)
    except Dropped:
        violation(f"the connection is dropped, with no answer to {fields}")
    # Servers built on FastAPI say 422 for 400.
    return 200 if refused is None else 400 if refused.status == 422 else refused.status
