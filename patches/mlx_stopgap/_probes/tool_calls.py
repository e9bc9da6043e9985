"""The calls that the probe of `tool-arguments` has each parser read."""

import importlib
import importlib.util
import json
from typing import Any

_ATEM = '<atem:invoke name="f-1.g"><atem:parameter name="v">%s</atem:parameter></atem:invoke>'
# By parser, a call with one argument, and the tag that closes a value or the quote around a string.
_FORMS = {
    "qwen3_coder": (
        "<function=f-1.g>\n<parameter=v>\n%s\n</parameter>\n</function>",
        "</parameter>",
    ),
    **dict.fromkeys(
        ["glm47", "laguna"], ("f-1.g<arg_key>v</arg_key><arg_value>%s</arg_value>", "</arg_value>")
    ),
    "longcat": (
        "f-1.g<longcat_arg_key>v</longcat_arg_key><longcat_arg_value>%s</longcat_arg_value>",
        "</longcat_arg_value>",
    ),
    "minimax_m2": (
        '<invoke name="f-1.g"><parameter name="v">%s</parameter></invoke>',
        "</parameter>",
    ),
    **dict.fromkeys(["muse_spark", "muse_spark_open"], (_ATEM, "</atem:parameter>")),
    "minicpm5": ('"f-1.g"><param name="v">%s</param>', "}"),
    "pythonic": ("[f-1.g(v=%s)]", '"'),
    "mistral": ('f-1.g[ARGS]{"v":%s}', '"'),
    "function_gemma": ("call:f-1.g{v:%s}", "<escape>"),
    "gemma4": ("call:f-1.g{v:%s}", '<|"|>'),
}
_VALUES: list[tuple[Any, str]] = [
    *((text, "string") for text in ("  x ", "\nx\n", "5", "true")),
    *((9007199254740993, kind) for kind in ("integer", "number")),
    (False, "boolean"),
    ([1, 2], "array"),
]


def changes_an_argument() -> bool:
    for name, (call, tag) in _FORMS.items():
        if not importlib.util.find_spec(module := f"mlx_lm.tool_parsers.{name}"):
            continue
        parse = importlib.import_module(module).parse_tool_call
        quote = "" if "</" in call else tag
        for value, kind in [*_VALUES, ("a}b" if quote else f"a{tag}b", "string")]:
            is_raw = kind == "string" and quote != '"'
            text = call % (quote + value + quote if is_raw else json.dumps(value))
            nullable = [{key: [{"type": kind}, {"type": "null"}]} for key in ("anyOf", "oneOf")]
            for schema in [{"type": kind}, {"type": [kind, "null"]}, *nullable]:
                function = {"name": "f-1.g", "parameters": {"properties": {"v": schema}}}
                try:
                    parsed = parse(text, [{"function": function}])
                except ValueError:
                    return True
                (found,) = parsed if isinstance(parsed, list) else [parsed]
                if (found["name"], repr(found["arguments"])) != ("f-1.g", repr({"v": value})):
                    return True
    return False
