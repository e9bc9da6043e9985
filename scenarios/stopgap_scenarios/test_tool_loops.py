"""A client can send a tool's result back, and get the next reply."""

from typing import Any

from stopgap_harness.kit import control, expect, require, scenario, violation
from stopgap_harness.kit.http.failures import CutShort, Dropped, Refused
from stopgap_harness.kit.http.reciter import Reciter, reciter
from stopgap_harness.kit.http.routes import CHAT

TOOLS = [{"type": "function", "function": {"name": "f"}}]

# As Mistral's templates do, it refuses an id of any other length.
NINE_CHARACTERS = (
    "{% for message in messages %}{% for call in message.tool_calls or [] %}"
    "{% if call.id | length != 9 %}{{ raise_exception('an id must have 9 characters') }}{% endif %}"
    "[TOOL_CALLS]{{ call.function.name }}{% endfor %}{{ message.content }}{% endfor %}"
)


@scenario(
    "server-call-id-round-trip",
    faulty_in=">=0.30.7,!=0.31.2",
    links=["https://github.com/ml-explore/mlx-lm/issues/1375"],
)
def test_the_server_takes_back_its_own_id() -> None:
    """With a Mistral template, a history that has the server's own id of a call gets a reply."""
    settings = {"chat_template": NINE_CHARACTERS, "tool_parser_type": "mistral"}
    server = reciter(tokenizer_config=settings)
    said = ["[TOOL_CALLS]", *'f[ARGS]{"v":"a"}']
    first = server.say(said, CHAT, tools=TOOLS, max_tokens=len(said))
    require(bool(first.call_ids), "calls without a closing marker", since="0.31.3")
    control(second_turn(server, "abcdefghi") == "o", "an id of 9 characters is taken")
    expect_a_reply(server, first.call_ids[0])


@scenario(
    "server-deepseek-second-turn",
    faulty_in=">=0.30.7",
    links=[
        "https://github.com/ml-explore/mlx-lm/issues/1065",
        "https://github.com/ml-explore/mlx-lm/issues/1364",
        "https://github.com/ml-explore/mlx-lm/issues/1760",
    ],
)
def test_deepseek_takes_a_history_with_a_call() -> None:
    """With the deepseek_v32 template, a history with a call in OpenAI's form gets a reply."""
    control(second_turn(reciter(), "1") == "o", "another template takes the history")
    server = reciter(tokenizer_config={"chat_template_type": "deepseek_v32"})
    expect_a_reply(server, "1")


def expect_a_reply(server: Reciter, id: str) -> None:
    try:
        expect(second_turn(server, id), "o", "the second reply")
    except (CutShort, Dropped, Refused) as failure:
        violation(f"the request gets no reply: {failure}")


def second_turn(server: Reciter, id: str) -> str:
    call = {"id": id, "type": "function", "function": {"name": "f", "arguments": '{"v": "a"}'}}
    messages: list[dict[str, Any]] = [
        {"role": "user", "content": "Call f."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": server.prompt("o" * 99)},
    ]
    answer = server.complete("", CHAT, messages=messages, tools=TOOLS, max_tokens=1)
    return answer.text + answer.reasoning
