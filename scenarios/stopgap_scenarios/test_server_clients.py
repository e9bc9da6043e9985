"""What the OpenAI API takes, and what its clients send, is served."""

import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest

from stopgap_harness.kit import Inputs, control, expect, inputs, scenario, violation
from stopgap_harness.kit.http.failures import CutShort, Dropped, NoReply, Refused, ServerDown
from stopgap_harness.kit.http.reciter import Reciter, reciter
from stopgap_harness.kit.http.routes import CHAT, COMPLETION, Route
from stopgap_harness.kit.workloads.server_sessions import HISTORIES
from stopgap_harness.kit.workloads.server_setups import STRICT, TAKES_OBJECTS
from stopgap_harness.served_model.folder import write_model

SERVED = "answers_as_it_should"
NULLABLE = ("max_tokens", "temperature", "top_p", "stream", "logprobs", "top_logprobs")
USAGE = {"field": ["stream_options", {"include_usage": True}]}


@scenario(
    "server-null-fields",
    faulty_in=">=0.30.7",
    links=["https://github.com/containers/ramalama/issues/2465"],
)
@inputs("server", SERVED, {"field": ["max_tokens", None]})
def test_null_stands_for_the_default(named: Inputs) -> None:
    """A request with null for max_tokens, temperature, stream or the like gets a reply."""
    named.expect()
    for field in (*NULLABLE, "presence_penalty", "frequency_penalty"):
        expect(text_of(reciter(), **{field: None}), "ok", f"the reply with a null {field}")


@scenario(
    "server-tiny-temperature",
    faulty_in=">=0.30.7",
    links=["https://github.com/microsoft/aici/issues/19"],
)
@inputs("server", "says_what_the_model_said", {"precision": "float16", "sampling": "nearly greedy"})
def test_a_tiny_temperature_is_greedy(named: Inputs) -> None:
    """With a float16 model, a temperature of 1e-5 gives the greedy reply."""
    named.expect({"precision": "float16"})


@scenario(
    "server-usage-chunk",
    faulty_in=">=0.30.7",
    links=["https://github.com/ml-explore/mlx-examples/issues/913"],
)
@inputs("server", "sends_one_kind_of_packet", USAGE | {"route": "chat/completions, streamed"})
def test_the_usage_is_a_chunk(named: Inputs) -> None:
    """With include_usage, every event of a chat's stream is a chat.completion.chunk."""
    named.expect({"route": "chat/completions, streamed"})


@scenario("server-api-values", faulty_in=">=0.30.7")
@inputs("server", SERVED, {"field": ["prompt", [1]], "route": "completions"})
def test_the_apis_whole_range_is_served(named: Inputs) -> None:
    """20 top_logprobs, a negative seed or penalty and a prompt of tokens are served."""
    named.expect()
    server = reciter()
    values = {"top_logprobs": 20, "presence_penalty": -1, "seed": -1}
    for field, value in values.items():
        expect(text_of(server, **{field: value}), "ok", f"the reply with {field} {value}")
    text = server.prompt("ok")
    for prompt in ([text], list(text.encode()), [list(text.encode())]):
        expect(text_of(server, prompt=prompt), "ok", "the reply to a prompt in a list")


@scenario("server-api-history", faulty_in=">=0.30.7")
@inputs("server", SERVED, {"route": "chat/completions", "history": "a refusal"})
def test_a_clients_history_is_served() -> None:
    """A history may have nulls, empty or broken arguments, refusals and a developer's message."""
    server = reciter(tokenizer_config={"chat_template": STRICT})
    control(reply_after(server, HISTORIES["a call"]) == "ok", "a plain history is served")
    for name, message in HISTORIES.items():
        expect(reply_after(server, message), "ok", f"the reply after {name}")
    tools = [{"type": "function", "function": {"name": "f"}}]
    found = reply_after(server, HISTORIES["a call"], tools=tools)
    expect(found, "ok", "the reply if a tool has no description")
    as_objects = reciter(tokenizer_config={"chat_template": TAKES_OBJECTS})
    for name in ("a call", "a call that broke off", "a call with a list"):
        expect(reply_after(as_objects, HISTORIES[name]), "ok", f"the reply after {name}, by items")
    # The model finds its cue only if the developer's message reaches it.
    cue = {"role": "developer", "content": server.prompt("ok")}
    found = server.complete("", CHAT, messages=[cue, {"role": "user", "content": ""}]).text
    expect(found, "ok", "the reply that a developer's message asks for")


def reply_after(server: Reciter, message: dict[str, Any], **fields: Any) -> str:
    messages = [message, {"role": "user", "content": server.prompt("ok")}]
    return text_of(server, CHAT, messages=messages, **fields)


def text_of(server: Reciter, route: Route = COMPLETION, /, **fields: Any) -> str:
    try:
        return server.say("ok", route, **fields).text
    except (CutShort, Dropped, Refused, ServerDown) as failure:
        return str(failure)


@scenario(
    "server-default-template",
    faulty_in=">=0.30.7",
    links=["https://github.com/ml-explore/mlx-lm/issues/1716"],
)
def test_the_default_template_can_be_asked_for(
    caplog: pytest.LogCaptureFixture, monkeypatch: pytest.MonkeyPatch
) -> None:
    """With --use-default-chat-template, a model that has no template gives a reply."""
    bare = {"chat_template": None}
    answer = reciter(tokenizer_config=bare).say("o" * 99, CHAT, max_tokens=1)
    control(answer.text == "o", "without that flag, it gives a reply")
    deaths: list[Any] = []
    monkeypatch.setattr(threading, "excepthook", lambda death: deaths.append(death.exc_value))
    try:
        server = reciter("batched", "--use-default-chat-template", tokenizer_config=bare)
        answer = server.say("o" * 99, CHAT, max_tokens=1)
    except (NoReply, Refused, ServerDown, RuntimeError) as failure:
        # By release, loading fails at the start, or ends the generation thread.
        if "default_chat_template" not in f"{failure} {deaths} {caplog.text}":
            raise
        violation("the request gets no reply: the tokenizer has no default_chat_template")
    expect(answer.text, "o", "the reply")


@scenario("server-survives-exiting-model", faulty_in=">=0.30.7")
def test_a_model_that_exits_as_it_loads(tmp_path: Path) -> None:
    """A request for olmo, whose module calls sys.exit without ai2-olmo, gets a 4xx."""
    control(not find_spec("hf_olmo"), "ai2-olmo is not installed")
    server = reciter()
    control(server.say("ok").text == "ok", "a plain request is served")
    try:
        server.say("ok", model=str(write_model(tmp_path, model_type="olmo")))
    except Refused as refused:
        expect(refused.status // 100, 4, f"the class of the status in {refused}")
    except (CutShort, Dropped, ServerDown) as failure:
        violation(f"the request gets no answer: {failure}")
    expect(server.server.is_generating, True, "generation goes on")
