"""The server obeys a marker only where the format gives it a meaning."""

from itertools import product
from random import Random
from typing import Any

from stopgap_harness.kit import control, expect, require, scenario
from stopgap_harness.kit.http.reciter import reciter, tokens_of
from stopgap_harness.kit.http.routes import CHAT, CHAT_ROUTES
from stopgap_scenarios.generated import markers
from stopgap_scenarios.generated._serving import (
    TOOLS,
    reply_is_owed,
    searches_text,
    sets_reasoning_apart,
)
from stopgap_scenarios.generated.markers import CLOSE, END_THINK, OPEN, THINK, call


@scenario("server-marker-in-prompt", faulty_in=">=0.30.7")
def test_a_user_can_mention_the_thinking_marker() -> None:
    """After a message that mentions <think>, the reply is content."""
    whole_and_streamed("ok", earlier={"user": f"What is {THINK}"})


@scenario("server-call-in-reasoning", faulty_in=">=0.32.0")
def test_a_call_amid_reasoning() -> None:
    """A call before </think> gives the reasoning and the call, and no content."""
    require(searches_text(), "calls amid reasoning", since="0.32.0")
    whole_and_streamed(f"{THINK}hm{call()}{END_THINK}", content="", reasoning="hm", values=["a"])


@scenario("server-call-in-reasoning-missed", faulty_in=">=0.31.2,<0.32.0")
def test_a_call_amid_reasoning_is_found() -> None:
    """A call in reasoning that is never closed arrives as a call."""
    require(sets_reasoning_apart(), "reasoning that the model opens", since="0.31.2")
    whole_and_streamed(f"{THINK}hm{call()}", content="", reasoning="hm", values=["a"])


@scenario("server-call-retokenized", faulty_in=">=0.30.7,<0.32.0")
def test_a_call_in_other_tokens() -> None:
    """A call whose markers are spelled with ordinary tokens arrives as a call, streamed too."""
    whole_and_streamed(list(call()), content="", values=["a"])


@scenario("server-think-mention", faulty_in=">=0.31.2")
def test_the_model_can_mention_the_thinking_marker() -> None:
    """A <think> that follows content and is never closed is text."""
    whole_and_streamed(f"Write {THINK} first.")


@scenario("server-marker-without-tools", faulty_in=">=0.31.2")
def test_with_no_tools_the_marker_is_text() -> None:
    """With no tools in the request, a reply that mentions <tool_call> is delivered whole."""
    whole_and_streamed(f"Write {OPEN} first.", tools=False)


@scenario("server-marker-in-argument", faulty_in=">=0.32.0")
def test_an_argument_can_hold_the_closing_marker() -> None:
    """A call keeps an argument that spells </tool_call> with ordinary tokens."""
    value = f"a{CLOSE}b"
    inner = call(value).removeprefix(OPEN).removesuffix(CLOSE)
    whole_and_streamed([OPEN, *inner, CLOSE], content="", values=[value])


@scenario("server-unparsed-call", faulty_in=">=0.30.7")
def test_a_call_that_cannot_be_parsed_is_not_lost() -> None:
    """A call with a bad escape in its JSON arrives as a call, or as text with finish stop."""
    control_plain_call()
    text = markers.UNPARSED[0]
    for route in CHAT_ROUTES:
        with reply_is_owed():
            answer = reciter().say(tokens_of(OPEN + text + CLOSE), route, tools=TOOLS)
        found = "a call" if answer.tool_calls else "its text" if text in answer.text else "nothing"
        right = ("a call", "tool_calls") if answer.tool_calls else ("its text", "stop")
        expect((found, answer.finish_reason), right, "what arrives, and the finish reason")


@scenario("server-tool-choice-none", faulty_in=">=0.30.7")
def test_tool_choice_none_gives_no_call() -> None:
    """With tool_choice none, the reply has no call, even if the model writes one."""
    control_plain_call()
    for route in CHAT_ROUTES:
        answer = reciter().say(tokens_of(call()), route, tools=TOOLS, tool_choice="none")
        expect((answer.tool_calls, answer.finish_reason), ([], "stop"), "calls and finish reason")


@scenario("server-marker-anywhere", faulty_in=">=0.30.7")
def test_every_marker_in_every_state() -> None:
    """In a prompt, content, reasoning or a call, with tools or none, a stray marker is text."""
    control_plain_call()
    chance = Random(0)
    for case in markers.cases():  # The generated inputs have each case in every way.
        spelled, route = chance.choice([*product([False, True], CHAT_ROUTES)])
        with reply_is_owed():
            markers.observe(**case, spelled=spelled and markers.may_spell(route), route=str(route))
    said, usage = tokens_of(f"a{call()}b"), {"include_usage": True}
    for route in CHAT_ROUTES:
        counted = reciter().say(said, route, tools=TOOLS, stream_options=usage).completion_tokens
        expect(
            counted in (len(said), len(said) + 1), True, f"{len(said)} tokens count as {counted}"
        )


def whole_and_streamed(said: str | list[str], **case: Any) -> None:
    control_plain_call()
    for route in CHAT_ROUTES:
        with reply_is_owed():
            markers.observe(said, str(route), **case)


def control_plain_call() -> None:
    answer = reciter().say(tokens_of(f"a{call()}"), CHAT, tools=TOOLS)
    control((answer.text, len(answer.tool_calls)) == ("a", 1), "text and a plain call arrive")
