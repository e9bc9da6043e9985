"""The server delivers all of a reply's text, and nothing of its stops and markers."""

from typing import Any

from stopgap_harness.kit import Server, control, expect, inputs, scenario
from stopgap_harness.kit.http.client import CHAT, CHAT_ROUTES, RESPONSE_ROUTES, ROUTES
from stopgap_harness.served_model.script import REASONING, Cue

# Said as c, d, " E", ND, x, y, z. Alone, END tokenizes as E, N, D.
WHOLE = "cd ENDxyz"


@scenario("server-stop-retokenized", faulty_in=">=0.30.7")
def test_a_stop_that_tokenizes_differently(server: Server) -> None:
    """A stop string ends the reply even if the model says it in other tokens."""
    alike = server.texts(Cue.SAYS_END, stop="y")
    control(set(alike.values()) == {"cd ENDx"}, f"a stop said in its own tokens works: {alike}")

    answers = server.ask_everywhere(Cue.SAYS_END, stop="END")

    server.expect_all({route: answer.text for route, answer in answers.items()}, "cd ")
    server.expect_all({route: each.finish_reason for route, each in answers.items()}, "stop")


@scenario("server-stop-anywhere", faulty_in=">=0.30.7")
@inputs(
    "server",
    "says_what_the_model_said",
    {"said": "aaab END b.", "split": "merged", "stops": ["END"]},
    {
        "said": "<think>a END</think>b END",
        "split": "merged",
        "stops": ["D", "N"],
        "path": "seeded",
        "route": "chat/completions, streamed",
    },
)
def test_a_stop_at_any_place(server: Server) -> None:
    """Wherever a stop begins and ends among the tokens, the reply is the text before it."""
    control(set(server.texts(Cue.SAYS_END).values()) == {WHOLE}, "with no stop, it is whole")

    for stop in ("xy", "N", "Dx", "d EN", "E"):
        before = WHOLE.partition(stop)[0]
        server.expect_all(server.texts(Cue.SAYS_END, stop=stop), before, f"with stop {stop!r}")
    # What is held back for one stop must come out when another ends the reply.
    server.expect_all(server.texts(Cue.SAYS_END, stop=["Dx!", "y"]), "cd ENDx", "with two stops")
    # Neither an unbatched request nor the length limit may hide the stop.
    limited = server.texts(Cue.SAYS_END, stop="EN", seed=1, max_tokens=4)
    server.expect_all(limited, "cd ", "with the stop in the last token")


@scenario("server-held-back-text", faulty_in=">=0.30.7,!=0.31.2,!=0.31.3")
@inputs(
    "server",
    "says_what_the_model_said",
    {"said": "ab", "stops": ["b!"], "route": "completions, streamed", "has_tail": False},
    {"said": "a<", "path": "seeded"},
)
def test_an_ending_that_could_have_begun_a_stop(server: Server) -> None:
    """A reply that ends like the start of a stop string or a tool call is delivered whole."""
    control(set(server.texts(Cue.SAYS_END).values()) == {WHOLE}, "with no stop, it is whole")

    server.expect_all(server.texts(Cue.SAYS_END, stop="z!"), WHOLE, "with stop 'z!'")
    server.expect_all(server.texts(Cue.ENDS_LIKE_A_MARKER), "k<")
    server.expect_all(server.texts(Cue.ENDS_LIKE_A_MARKER, seed=1), "k<", "with a seed")
    # A server that loses a last space at the length limit too fails server-trailing-space instead.
    if server.ask(Cue.ENDS_IN_A_SPACE, max_tokens=2).text == "m ":
        server.expect_all(server.texts(Cue.ENDS_IN_A_SPACE), "m ")


@scenario("server-trailing-space", faulty_in=">=0.30.7,<0.32.0")
def test_a_space_at_the_end(server: Server) -> None:
    """At the length limit a reply keeps its last space, which the detokenizer holds back."""
    control(server.ask(Cue.ENDS_IN_A_SPACE, max_tokens=1).text == "m", "the reply begins with m")

    server.expect_all(server.texts(Cue.ENDS_IN_A_SPACE, max_tokens=2), "m ")


@scenario("server-marker-retokenized", faulty_in=">=0.31.2,<0.32.1")
@inputs(
    "server",
    "says_what_the_model_said",
    {"said": "a<think>b</think>c.", "split": "merged"},
    {"said": "CALL", "has_tail": True, "tools": "offered", "route": "chat/completions, streamed"},
)
def test_markers_that_share_tokens_with_text(server: Server) -> None:
    """Reasoning is set apart exactly, even if its markers share tokens with the text around."""
    # Another server may set reasoning apart only once it has ended.
    length, text = (3, "") if server.is_ours else (len(REASONING) + 8, "Done.")
    whole = server.ask(Cue.OPENS_THINKING, CHAT, max_tokens=length)
    server.require(bool(whole.reasoning), "setting apart reasoning", since="0.31.2")
    control(whole.text == text, "a marker that is one token is found")

    answers = server.ask_everywhere(Cue.SPLITS_MARKERS, CHAT_ROUTES)

    parts = {route: (answer.text, answer.reasoning) for route, answer in answers.items()}
    server.expect_all(parts, ("ut", "vw"), "content and reasoning of u<think>vw</think>t")


@scenario("server-usage-counts")
def test_usage_counts_the_models_tokens(server: Server) -> None:
    """A reply of seven tokens is counted as seven, or as eight with its end token."""
    for route in ROUTES:
        usage: dict[str, Any] = {"stream_options": {"include_usage": True}} if route.stream else {}
        answer = server.ask(Cue.SAYS_END, route, stop="!", **usage)
        control(answer.text == WHOLE, "the reply is whole")
        server.require(answer.completion_tokens is not None, "usage", since="0.30.7")
        expect(answer.completion_tokens in (7, 8), True, f"{answer.completion_tokens} is 7 or 8")


@scenario("server-responses-text")
def test_text_on_responses(server: Server) -> None:
    """On /v1/responses too, a reply that ends like the start of a marker is delivered whole."""
    server.require_responses()
    control(server.ask(Cue.SAYS_END, RESPONSE_ROUTES[0]).text == WHOLE, "a plain reply is whole")

    expect(server.ask(Cue.SAYS_END, RESPONSE_ROUTES[1]).text, WHOLE, "streamed text")
    server.expect_all(server.texts(Cue.ENDS_LIKE_A_MARKER, RESPONSE_ROUTES), "k<")
