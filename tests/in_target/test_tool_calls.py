"""Tool calls through the patched server, and calls that are not in their template's form."""

import importlib
import json

import httpx2
import openai
import pytest
from mlx_lm import tool_parsers

import mlx_stopgap
from stopgap_harness.kit import Record
from stopgap_harness.kit.http.reciter import Reciter
from stopgap_scenarios import test_tool_arguments as scenarios
from stopgap_scenarios.generated._call_writers import WRITERS

pytestmark = pytest.mark.on("==0.31.3", "==0.32.2")

ARGUMENTS = {"text": "    if a:\n        b = '</parameter></tool_call>'\n", "id": 9007199254740993}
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
        ("pythonic", "[(1, 2)]"),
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


def test_a_parser_that_we_cannot_write_for_is_listed(tmp_path, monkeypatch):
    mlx_stopgap.apply("tool-arguments")
    (tmp_path / "newcomer.py").write_text("")
    monkeypatch.setattr(tool_parsers, "__path__", [*tool_parsers.__path__, str(tmp_path)])
    scenarios.test_every_parser_reads_what_its_template_writes(record := Record())
    assert record.metrics["unchecked"].startswith("newcomer, ")
