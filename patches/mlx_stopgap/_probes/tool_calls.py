"""The calls that the probe of `tool-arguments` has each parser read."""

import importlib
import importlib.util
import json
from typing import Any

from mlx_lm.tokenizer_utils import TokenizerWrapper

from .vocabulary import Tokenizer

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
        quote = "" if "</" in call else tag
        for value, kind in [*_VALUES, ("a}b" if quote else f"a{tag}b", "string")]:
            is_raw = kind == "string" and quote != '"'
            text = call % (quote + value + quote if is_raw else json.dumps(value))
            nullable = [{key: [{"type": kind}, {"type": "null"}]} for key in ("anyOf", "oneOf")]
            schemas: list[Any] = [{"type": kind}, {"type": [kind, "null"]}, *nullable]
            if any(_misreads(name, text, schema, value) for schema in schemas):
                return True
    return _misreads_a_rarer_form()


def _misreads_a_rarer_form() -> bool:
    qwen, glm, cpm = (_FORMS[name][0] for name in ("qwen3_coder", "glm47", "minicpm5"))
    integer, string = {"type": "integer"}, {"type": "string"}
    cases: list[tuple[str, str, dict[str, Any], Any]] = [
        ("mistral", 'f-1.g[CALL_ID]a1b2c3d4e[ARGS]{"v":5}', {}, 5),
        ("qwen3_coder", qwen % "5.0", {"anyOf": [integer, {"type": "null"}]}, 5),
        ("qwen3_coder", qwen % "5", {"$ref": "#/$defs/w/anyOf/0"}, 5),
        ("qwen3_coder", qwen % "None", integer | {"nullable": True}, None),
        ("glm47", glm % "5", {"anyOf": [{"not": {}}, string]}, "5"),
        ("glm47", glm % "5", {"const": "5"}, "5"),
        ("minicpm5", cpm % "null", string, "null"),
        ("minicpm5", cpm % "<![CDATA[a</param>b]]>", string, "a</param>b"),
        ("muse_spark", _ATEM % '"q"', string, '"q"'),
    ]
    twice = _FORMS["minimax_m2"][0] % "5" * 2
    return (
        any(_misreads(*case) for case in cases)
        or _misreads("minimax_m2", twice, {"const": 5}, 5, calls=2)
        or _misreads("glm47", glm % "5", string, "5", is_listed=False)
    )


def _misreads(
    parser: str,
    text: str,
    schema: dict[str, Any],
    value: Any,
    calls: int = 1,
    is_listed: bool = True,
) -> bool:
    if not importlib.util.find_spec(path := f"mlx_lm.tool_parsers.{parser}"):
        return False
    parameters: dict[str, Any] = {
        "required": ["v"],
        "$defs": {"w": {"anyOf": [{"type": "integer"}]}},
    }
    parameters |= {"properties": {"v": schema}} if is_listed else {"additionalProperties": schema}
    # Through a tokenizer, as the server gets it.
    tokenizer = TokenizerWrapper(
        Tokenizer(), tool_parser=importlib.import_module(path).parse_tool_call
    )
    try:
        parsed = tokenizer.tool_parser(
            text, [{"function": {"name": "f-1.g", "parameters": parameters}}]
        )
    except ValueError:
        return True
    found = parsed if isinstance(parsed, list) else [parsed]
    return [(e["name"], repr(e["arguments"])) for e in found] != [
        ("f-1.g", repr({"v": value}))
    ] * calls
