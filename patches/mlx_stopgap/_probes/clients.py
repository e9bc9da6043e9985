"""The requests that the probe of `server-client-requests` sends."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import mlx.core as mx

from .server import Server, on_a_server
from .vocabulary import Tokenizer

Json = dict[str, Any]

_ASKING = {"role": "user", "content": "a"}
_PARTS = [{"type": "text", "text": "!"}, {"type": "refusal", "refusal": "!"}]


class _Strict(Tokenizer):
    """As published templates are: about roles, empty lists, arguments and optional keys."""

    refuses_a_role = False  # Otherwise it leaves that message out.

    def apply_chat_template(self, messages: list[Any], tools: Any = None, **options: Any) -> Any:
        for tool in tools or ():
            tool["function"]["description"].strip()
        for message in (each for each in messages if "tool_calls" in each):
            message["tool_calls"][0]["function"]["arguments"].items()
        if any(each["role"] == "developer" for each in messages) and self.refuses_a_role:
            raise ValueError("no such role")
        known = [each for each in messages if each["role"] != "developer"]
        if options.get("tokenize") is False:
            return "".join(each["content"] for each in known)
        return super().apply_chat_template(
            [each | {"content": each["content"] or ""} for each in known]
        )


class _Wary(Tokenizer):
    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        if "None" in text or "[{" in text:
            raise ValueError("the prompt has Python's words for a message")
        return super().encode(text, add_special_tokens)


def misses_one(defaulted: Iterable[str], most_alternatives: int) -> bool:
    def refuses_a_field(server: Server) -> bool:
        answers = [
            server.ask("a", **dict.fromkeys(defaulted)),
            server.ask(["a"], max_tokens=1, seed=-1),
            server.ask([1], max_tokens=1, top_logprobs=most_alternatives, presence_penalty=-1),
        ]
        streamed = server.ask("a", chat=True, stream=True, stream_options={"include_usage": True})
        return any(each.status != 200 for each in answers) or streamed.kinds != {
            "chat.completion.chunk"
        }

    strict = _Strict()
    return (
        on_a_server(lambda server: refuses_a_field(server) or _overflows(server))
        or on_a_server(partial(_misreads_a_history, strict), tokenizer=strict)
        or on_a_server(_prints_a_message, tokenizer=_Wary())
    )


def _overflows(server: Server) -> bool:
    xtc = {"xtc_probability": 1.0, "xtc_threshold": 0.1}
    for dtype in (mx.float32, mx.float16):
        server.model.logits = server.model.logits.astype(dtype)
        if server.ask("a", max_tokens=1, temperature=1e-5).text != "c":
            return True
    answer = server.ask("d", max_tokens=1, temperature=1e-5, **xtc)
    # Up to 0.31.3 any XTC request fails, which is another patch's fault.
    return answer.status == 200 and answer.text not in ("e", "f")


def _misreads_a_history(template: _Strict, server: Server) -> bool:
    def called(arguments: Any) -> Json:
        call = {"function": {"name": "f", "arguments": arguments}}
        return {"role": "assistant", "content": None, "tool_calls": [call]}

    earlier = [
        *map(called, ["", None, "null", {"v": 1}, '{"v": "a', "[1]"]),
        {"role": "assistant", "content": _PARTS},
        {"role": "assistant", "content": "!", "tool_calls": []},
    ]
    requests: list[Json] = [{"messages": [each, _ASKING]} for each in earlier]
    requests.append({"messages": [_ASKING], "tools": [{"function": {"name": "f"}}]})
    requests.append({"messages": [_ASKING | {"role": "developer"}, _ASKING | {"content": ""}]})

    def is_misread(request: Json) -> bool:
        return server.ask("", chat=True, max_tokens=1, **request).text != "c"

    if any(map(is_misread, requests)):
        return True
    template.refuses_a_role = True
    return is_misread(requests[-1])


def _prints_a_message(server: Server) -> bool:
    server.tokenizer.has_chat_template = False
    histories = [[{"role": "assistant", "content": each}, _ASKING] for each in (None, _PARTS)]
    return any(server.ask("", chat=True, max_tokens=1, messages=h).status != 200 for h in histories)
