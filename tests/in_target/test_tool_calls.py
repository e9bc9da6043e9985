"""Tool calls through the patched server, and calls that are not in their template's form."""

import importlib
import json
import threading

import httpx2
import openai
import pytest
from mlx_lm import tool_parsers
from mlx_lm.utils import load_tokenizer

import mlx_stopgap
from stopgap_harness.kit import Inputs, Record
from stopgap_harness.kit.http.reciter import IDS, Reciter, reciter, tokens_of
from stopgap_harness.kit.http.routes import CHAT
from stopgap_harness.kit.models import reciting
from stopgap_harness.kit.workloads.call_writers import WRITERS
from stopgap_harness.served_model.folder import write_model
from stopgap_scenarios import test_tool_arguments as scenarios

pytestmark = pytest.mark.on("==0.31.3", "==0.32.2")

ARGUMENTS = {"text": "    if a:\n        b = '</parameter>'\n", "id": 9007199254740993}
SCHEMAS = {"text": {"type": "string"}, "id": {"anyOf": [{"type": "integer"}, {"type": "null"}]}}
TOOLS = [{"type": "function", "function": {"name": "edit", "parameters": {"properties": SCHEMAS}}}]
# It lets the conversation go on only if the call comes back as the model wrote it.
TEMPLATE = (
    "{% for message in messages %}{% for call in message.tool_calls or [] %}"
    "{% if call.function.arguments != written %}{{ raise_exception('another call') }}{% endif %}"
    "{% endfor %}{{ message.content }}{% endfor %}"
)


@pytest.mark.parametrize("parser", ["qwen3_coder", "glm47", "json_tools"])
def test_an_openai_client_completes_a_tool_loop(parser):
    mlx_stopgap.apply()
    settings = {"tool_parser_type": parser, "chat_template": TEMPLATE}
    options = ["--chat-template-args", json.dumps({"written": ARGUMENTS})]
    server = Reciter(options=options, files={"tokenizer_config.json": settings})
    http = httpx2.Client(trust_env=False)
    chat = openai.OpenAI(base_url=f"{server.server.url}/v1", api_key="none", http_client=http).chat

    def turn(messages, is_streamed):
        request = {"model": "default_model", "messages": messages, "tools": TOOLS}
        if not is_streamed:
            return chat.completions.create(**request).choices[0]
        with chat.completions.stream(**request) as stream:
            return stream.get_final_completion().choices[0]

    said = ["<tool_call>", *WRITERS[parser].write("edit", ARGUMENTS), "</tool_call>"]
    for is_streamed in (False, True):
        messages = [{"role": "user", "content": server.prompt(said)}]
        first = turn(messages, is_streamed)
        (call,) = first.message.tool_calls
        assert (first.finish_reason, json.loads(call.function.arguments)) == (
            "tool_calls",
            ARGUMENTS,
        )

        result = {"role": "tool", "tool_call_id": call.id, "content": server.prompt("Done.")}
        second = turn([*messages, first.message.to_dict(), result], is_streamed)
        assert (second.message.content, second.finish_reason) == ("Done.", "stop")


@pytest.mark.parametrize(
    ("parser", "text"),
    [
        ("glm47", 'edit {"text": "a", "id": 1}'),
        ("glm47", "edit<arg_key>other</arg_key><arg_value>[1, 2]</arg_value>"),
        ("qwen3_coder", "<function=edit><parameter=text>a</parameter></function>"),
        ("qwen3_coder", "<function=edit>\n<parameter=other>\n5\n</parameter>\n</function>"),
        ("minimax_m2", "<invoke name='edit'><parameter name='id'>5</parameter></invoke>"),
        ("pythonic", "[edit(text=bare words, id=1)]"),
        ("pythonic", "[edit(text=('a', 'b'))]"),
        ("pythonic", "[edit(text=dict(a=1))]"),
        ("pythonic", "[(1, 2)]"),
        ("gemma4", 'call:edit{text:"x is None"}'),
        ("mistral", "no call"),
    ],
)
def test_what_neither_form_nor_schema_settles_is_read_as_on_stock(parser, text):
    def reading():
        try:
            module = importlib.import_module(f"mlx_lm.tool_parsers.{parser}")
            return module.parse_tool_call(text, TOOLS)
        except ValueError:
            return "refused"

    on_stock = reading()
    mlx_stopgap.apply("tool-arguments")
    assert reading() == on_stock


def test_without_tools_a_call_is_read_as_on_stock():
    glm47 = importlib.import_module("mlx_lm.tool_parsers.glm47")
    call = WRITERS["glm47"].write("edit", {"text": " a\n"})
    on_stock = glm47.parse_tool_call(call, None)
    mlx_stopgap.apply("tool-arguments")
    assert glm47.parse_tool_call(call, None) == on_stock != glm47.parse_tool_call(call, TOOLS)


@pytest.mark.parametrize(
    ("parameters", "text", "value"),
    [
        ({"properties": {"v": {"enum": ["5", 1]}}}, "5", "5"),
        ({"properties": {"v": {"enum": ["a"]}}}, "null", None),
        ({"properties": {"v": {"anyOf": [{"type": "string"}, {}]}}}, '{"a": 1}', {"a": 1}),
        ({"properties": {"v": True}}, "a", "a"),
        ({"additionalProperties": {"type": "integer"}}, "5", 5),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"v": {"const": 5}}}}}, "5", 5),
    ],
)
def test_other_ways_to_write_a_schema(parameters, text, value):
    mlx_stopgap.apply("tool-arguments")
    parse = importlib.import_module("mlx_lm.tool_parsers.glm47").parse_tool_call
    tools = [{"function": {"name": "f", "parameters": parameters}}]
    assert parse(WRITERS["glm47"].write("f", {"v": text}), tools)["arguments"] == {"v": value}


def test_a_string_in_triple_quotes():
    mlx_stopgap.apply("tool-arguments")
    parse = importlib.import_module("mlx_lm.tool_parsers.pythonic").parse_tool_call
    code = 'print("true :)", x=1)'
    assert parse(f'[f-1(v="""{code}""", w="")]', TOOLS)["arguments"] == {"v": code, "w": ""}


def whole(parser, text):
    return f"<tool_call>{WRITERS[parser].write('edit', {'text': text})}</tool_call>"


UNFINISHED = "<tool_call>\n<function=g>\n<parameter=u>\na\n{}</tool_call>"
CUT = "<tool_call>edit<arg_key>text</arg_key><arg_value>a"


@pytest.mark.parametrize(
    ("parser", "said", "content", "values"),
    [
        *(
            ("qwen3_coder", broken + whole("qwen3_coder", "b"), broken, ["b"])
            for broken in map(UNFINISHED.format, ["", "</parameter>\n"])
        ),
        ("glm47", "<tool_call>edit</tool_call>a </tool_call>.", "a </tool_call>.", [None]),
        pytest.param("glm47", CUT, "", [None], marks=pytest.mark.on("==0.32.2")),
        pytest.param("glm47", CUT, CUT, [], marks=pytest.mark.on("==0.31.3")),
        ("glm47", "<tool_call></", None, []),
        ("glm47", f"{CUT}</tool_call>{whole('glm47', 'b')}", "", [None, "b"]),
        (
            "json_tools",
            "Use <tool_call> and </tool_call>.",
            "Use <tool_call> and </tool_call>.",
            [],
        ),
        ("json_tools", f"<tool_call>{whole('json_tools', 'a')}", None, []),
        ("mistral", '[TOOL_CALLS]edit[CALL_ID]a1b2c3d4e[ARGS]{"text":"a"} Done.', " Done.", ["a"]),
        ("mistral", '[TOOL_CALLS]edit[ARGS]{"text":"}"} Done [1].', " Done [1].", ["}"]),
        ("mistral", '[TOOL_CALLS]edit[ARGS]{"text":"a"}' * 2, "", ["a", "a"]),
    ],
)
def test_broken_calls_and_stray_markers_cost_no_other_text(parser, said, content, values):
    mlx_stopgap.apply()
    server = reciter(tokenizer_config={"tool_parser_type": parser})
    answer = server.say(tokens_of(said), CHAT, tools=TOOLS, max_tokens=400)
    found = [json.loads(call["arguments"]).get("text") for call in answer.tool_calls]
    assert (answer.text, found) == (said if content is None else content, values)


@pytest.mark.on("==0.31.3")
def test_a_marker_that_mlx_lm_misses_does_not_cost_the_call_that_it_finds():
    mlx_stopgap.apply()
    said = [*"Use <tool_call> so:", *tokens_of(whole("glm47", "a"))]
    answer = reciter(tokenizer_config={"tool_parser_type": "glm47"}).say(said, CHAT, tools=TOOLS)
    assert (answer.text, [c["name"] for c in answer.tool_calls]) == (
        "Use <tool_call> so:",
        ["edit"],
    )


def test_an_openai_client_gets_a_call_before_the_text_after_it_is_generated():
    class Script(list):
        """Generation runs two steps ahead of the tokens that it has sent."""

        def __getitem__(self, at):
            if at == len(call) + 2:
                has_waited.append(has_call.wait(10))
            return super().__getitem__(at)

    mlx_stopgap.apply()
    has_call, has_waited = threading.Event(), []
    call = tokens_of(whole("json_tools", "a"))
    prompt = reciting.prompt_for(Script({IDS[each]: 1.0} for each in [*call, *"x" * 20]))
    url, http = f"{reciter().server.url}/v1", httpx2.Client(trust_env=False)
    chunks = openai.OpenAI(base_url=url, api_key="none", http_client=http).chat.completions.create(
        model="default_model",
        messages=[{"role": "user", "content": prompt}],
        tools=TOOLS,
        stream=True,
    )
    text = ""
    for chunk in chunks:
        text += chunk.choices[0].delta.content or ""
        if chunk.choices[0].delta.tool_calls:
            has_call.set()
    assert (has_waited, text) == ([True], "x" * 20)


def test_a_tokenizer_that_is_already_loaded_follows_apply_and_revert(tmp_path):
    write_model(tmp_path)
    settings = tmp_path / "tokenizer_config.json"
    settings.write_text(
        json.dumps(json.loads(settings.read_text()) | {"tool_parser_type": "glm47"})
    )
    call, tokenizers = WRITERS["glm47"].write("edit", {"text": " a"}), []
    for switch, text in [(mlx_stopgap.apply, " a"), (mlx_stopgap.revert, "a")] * 2:
        tokenizers.append(load_tokenizer(tmp_path))
        switch("tool-arguments")
        for tokenizer in tokenizers:
            assert tokenizer.tool_parser(call, TOOLS)["arguments"] == {"text": text}


def test_under_a_limit_on_bytes_the_next_turn_still_finds_its_cache():
    mlx_stopgap.apply()
    files = {"config.json": {"second_cache": "recurrent"}}
    server = Reciter(options=["--prompt-cache-bytes=1"], files=files)
    server.say("a", CHAT, max_tokens=1)  # It leaves a checkpoint, which mlx-lm evicts last.
    prompt = server.prompt("abc")
    server.complete(prompt, seed=1, max_tokens=1)
    assert server.complete(prompt + "ab", seed=1).cached_tokens == len(prompt) + 1


def test_a_parser_that_we_cannot_write_for_is_listed(tmp_path, monkeypatch):
    mlx_stopgap.apply("tool-arguments")
    (tmp_path / "newcomer.py").write_text("")
    monkeypatch.setattr(tool_parsers, "__path__", [*tool_parsers.__path__, str(tmp_path)])
    named = Inputs("calls", scenarios.RULE, ({},))
    scenarios.test_every_parser_reads_what_its_template_writes(named, record := Record())
    assert record.metrics["unchecked"].startswith("newcomer, ")
