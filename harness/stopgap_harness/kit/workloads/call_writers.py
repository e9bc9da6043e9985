"""Writes a tool call as each family's chat template does, without the markers around it."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

Arguments = dict[str, Any]


class Writer(NamedTuple):
    write: Callable[[str, Arguments], str]
    # Tags of the format that a string may hold. Those that are special tokens are left out.
    tags: tuple[str, ...] = ()


def damaged(call: str) -> Iterator[str]:
    """The call with any one tag dropped, doubled or cut short. A bracket counts as a tag."""
    for tag in re.finditer(r"<!\[CDATA\[|\]\]>|<[^<>]+>|\[[A-Z_]+\]|[][{}()]", call):
        for text in dict.fromkeys(["", tag[0] * 2, tag[0][: len(tag[0]) * 2 // 3]]):
            yield call[: tag.start()] + text + call[tag.end() :]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _bare(value: Any) -> str:
    return value if isinstance(value, str) else _json(value)


def _printed(value: Any) -> str:
    """As Jinja prints it, which is True and None."""
    return _json(value) if isinstance(value, list | dict) else str(value)


def _in_cdata(value: Any) -> str:
    text = _printed(value)
    return f"<![CDATA[{text}]]>" if isinstance(value, str) and set(text) & set("<&\n") else text


def _tagged(call: str, argument: str, show: Callable[[Any], str] = _bare) -> Writer:
    def write(name: str, arguments: Arguments) -> str:
        return call % (name, "".join(argument % (k, show(v)) for k, v in arguments.items()))

    closings = (each.rpartition("%s")[2].strip() for each in (call, argument))
    return Writer(write, tuple(filter(None, closings)))


def _invocation(prefix: str) -> Writer:
    call = f'\n<{prefix}invoke name="%s">\n%s</{prefix}invoke>\n'
    return _tagged(call, f'<{prefix}parameter name="%s">%s</{prefix}parameter>\n')


def _gemma(quote: str, name: str, arguments: Arguments) -> str:
    def show(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{show(each)}" for key, each in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(show, value)) + "]"
        return quote + value + quote if isinstance(value, str) else _json(value)

    return f"call:{name}{show(arguments)}"


def _pythonic(name: str, arguments: Arguments) -> str:
    shown = {k: _json(v) if isinstance(v, list | dict) else repr(v) for k, v in arguments.items()}
    return f"[{name}({', '.join(f'{key}={text}' for key, text in shown.items())})]"


def _kimi_k2(name: str, arguments: Arguments) -> str:
    call = f"functions.{name}:0<|tool_call_argument_begin|>{_json(arguments)}"
    return f"<|tool_call_begin|>{call}<|tool_call_end|>"


def _kimi_k3(name: str, arguments: Arguments) -> str:
    def element(tag: str, attributes: str, text: str) -> str:
        return f"<|open|>{tag} {attributes}<|sep|>{text}<|close|>{tag}<|sep|>"

    kinds = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}
    written = (
        element("argument", f'key="{key}" type="{kinds.get(type(value), "number")}"', _bare(value))
        for key, value in arguments.items()
    )
    return element("call", f'tool="{name}" index="1"', "".join(written))


# By the module of mlx_lm.tool_parsers.
WRITERS = {
    "json_tools": Writer(lambda name, a: f"\n{_json({'name': name, 'arguments': a})}\n"),
    "qwen3_coder": _tagged(
        "\n<function=%s>\n%s</function>\n", "<parameter=%s>\n%s\n</parameter>\n", _printed
    ),
    **dict.fromkeys(
        ["glm47", "laguna"], _tagged("%s%s", "<arg_key>%s</arg_key><arg_value>%s</arg_value>")
    ),
    "longcat": _tagged(
        "%s\n%s",
        "<longcat_arg_key>%s</longcat_arg_key>\n<longcat_arg_value>%s</longcat_arg_value>\n",
    ),
    "minimax_m2": _invocation(""),
    **dict.fromkeys(["muse_spark", "muse_spark_open"], _invocation("atem:")),
    "minicpm5": _tagged('"%s">%s', '<param name="%s">%s</param>', _in_cdata),
    "function_gemma": Writer(partial(_gemma, "<escape>")),
    "gemma4": Writer(partial(_gemma, '<|"|>')),
    "mistral": Writer(lambda name, a: f"{name}[ARGS]{_json(a)}", ("f[ARGS]",)),
    "pythonic": Writer(_pythonic, (")]",)),
    "kimi_k2": Writer(_kimi_k2),
    "kimi_k3": Writer(_kimi_k3),
}
