"""The server obeys a marker only where the format gives it a meaning. CALL is a whole call."""

from typing import Any

from stopgap_harness.kit import Inputs, batch_api, expect, inputs, require, scenario
from stopgap_harness.kit.http.reciter import reciter, tokens_of
from stopgap_harness.kit.http.routes import CHAT, CHAT_ROUTES

RULE = "says_what_the_model_said"
A_PLAIN_CALL = {"said": "aCALLb.", "tools": "offered"}


def whole_and_streamed(**input: Any) -> list[dict[str, Any]]:
    return [input | {"route": str(route)} for route in CHAT_ROUTES]


@scenario("server-marker-in-prompt", faulty_in=">=0.30.7")
@inputs("server", RULE, *whole_and_streamed(prompt="user mentions <think>"))
def test_a_user_can_mention_the_thinking_marker(named: Inputs) -> None:
    """After a message that mentions <think>, the reply is content."""
    named.expect()


@scenario("server-call-in-reasoning", faulty_in=">=0.32.0")
@inputs("server", RULE, {"said": "<think>hmCALL</think>", "tools": "offered"})
def test_a_call_amid_reasoning(named: Inputs) -> None:
    """A call before </think> gives the reasoning and the call, and no content."""
    require(hasattr(batch_api.generate, "TextStateMachine"), "calls amid reasoning", since="0.32.0")
    named.expect(A_PLAIN_CALL)


@scenario("server-call-in-reasoning-missed", faulty_in=">=0.31.2,<0.32.0")
@inputs("server", RULE, *whole_and_streamed(said="<think>hmCALL", tools="offered"))
def test_a_call_amid_reasoning_is_found(named: Inputs) -> None:
    """A call in reasoning that is never closed arrives as a call."""
    require_reasoning()
    named.expect(A_PLAIN_CALL)


@scenario("server-call-retokenized", faulty_in=">=0.30.7,<0.32.0")
@inputs("server", RULE, *whole_and_streamed(said="CALL", tools="offered", split="spelled"))
def test_a_call_in_other_tokens(named: Inputs) -> None:
    """A call whose markers are spelled with ordinary tokens arrives as a call, streamed too."""
    named.expect(A_PLAIN_CALL)


@scenario("server-think-mention", faulty_in=">=0.31.2")
def test_the_model_can_mention_the_thinking_marker() -> None:
    """A <think> that follows content and is never closed is text."""
    said = "Write <think> first."
    expect(reciter().say(tokens_of(said), CHAT).text, said, "the content")


@scenario("server-marker-without-tools", faulty_in=">=0.31.2")
@inputs("server", RULE, {"said": "Write <tool_call> first.", "tools": "absent"})
def test_with_no_tools_the_marker_is_text(named: Inputs) -> None:
    """With no tools in the request, a reply that mentions <tool_call> is delivered whole."""
    named.expect()


@scenario("server-marker-in-argument", faulty_in=">=0.32.0")
def test_an_argument_can_hold_the_closing_marker() -> None:
    """A call keeps an argument that spells </tool_call> with ordinary tokens."""
    arguments = '{"v": "a</tool_call>b"}'
    said = ["<tool_call>", *f'{{"name": "f", "arguments": {arguments}}}', "</tool_call>"]
    answer = reciter().say(said, CHAT, tools=[{"type": "function", "function": {"name": "f"}}])
    expect([call["arguments"] for call in answer.tool_calls], [arguments], "the calls' arguments")


@scenario("server-unparsed-call", faulty_in=">=0.30.7")
@inputs(
    "server",
    RULE,
    *whole_and_streamed(said='<tool_call>{"name":"f","arguments":</tool_call>', tools="offered"),
)
def test_a_call_that_cannot_be_parsed_is_not_lost(named: Inputs) -> None:
    """A call whose JSON is broken off arrives as text, with the finish reason stop."""
    named.expect(A_PLAIN_CALL)


@scenario("server-tool-choice-none", faulty_in=">=0.30.7")
@inputs("server", RULE, {"said": "CALL", "tools": "none"})
def test_tool_choice_none_gives_no_call(named: Inputs) -> None:
    """With tool_choice none, the reply has no call, even if the model writes one."""
    named.expect(A_PLAIN_CALL)


@scenario("server-marker-anywhere", faulty_in=">=0.30.7")
@inputs(
    "server",
    RULE,
    {"said": "Use `<tool_call>` so:CALL", "tools": "offered"},
    {"said": "a <tool_call> b</think>c.", "prompt": "opening the reasoning", "path": "seeded"},
    # Whether a stream is held up, and what becomes of a damaged call.
    {
        "said": "CALL",
        "has_tail": True,
        "damage": None,
        "parser": "glm47",
        "tools": "offered",
        "route": "chat/completions, streamed",
    },
)
def test_every_marker_in_every_state(named: Inputs) -> None:
    """In content or in reasoning, with tools or none, a stray marker is text."""
    named.expect(A_PLAIN_CALL)


def require_reasoning() -> None:
    reasoning = reciter().say(tokens_of("<think>a</think>."), CHAT).reasoning
    require(bool(reasoning), "reasoning that the model opens", since="0.31.2")
