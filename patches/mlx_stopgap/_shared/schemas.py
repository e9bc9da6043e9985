"""Reads an argument's text as the value that its JSON schema allows."""

import functools
import json
from contextlib import suppress
from typing import Any

UNSURE: Any = object()

_TYPES: dict[type, set[str]] = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    str: {"string"},
}
_PYTHONS = {"None": "null", "True": "true", "False": "false"}
_UNIONS = ("anyOf", "oneOf", "allOf")
_DECIDING = {"type", "enum", "const", "$ref", *_UNIONS}
_MOST_DEPTH = 8


def value_of(text: str, key: str, parameters: Any, writes_python: bool) -> Any:
    """`UNSURE` if the schema settles no reading. Where it allows two, a string comes second."""
    options = [
        option
        for whole in _options_in(parameters, parameters)
        for schema in [_member(whole.get("properties"), key) or whole.get("additionalProperties")]
        for option in _options_in(schema, parameters)
    ]
    if any(text in _members(option) for option in options):
        return text
    may_be_text = any(_allows(option, text) for option in options)
    if not may_be_text or text == text.strip():
        literal = _PYTHONS.get(text, text) if writes_python else text
        with suppress(RecursionError, ValueError):
            value = json.loads(literal, strict=False, parse_constant=int)  # int refuses NaN.
            if not isinstance(value, str) and any(_allows(option, value) for option in options):
                return value
    is_open = any(not option.keys() & _DECIDING for option in options)
    return text if may_be_text and not is_open else UNSURE


def _options_in(schema: Any, root: Any, depth: int = _MOST_DEPTH) -> list[dict[str, Any]]:
    """The schema, and all that it is made of."""
    if not (isinstance(schema, dict) and depth):
        return []
    parts = [each for key in _UNIONS for each in _listed(schema.get(key))]
    if isinstance(reference := schema.get("$ref"), str):
        parts.append(functools.reduce(_member, reference.split("/")[1:], root))
    return [schema, *(each for part in parts for each in _options_in(part, root, depth - 1))]


def _allows(schema: dict[str, Any], value: Any) -> bool:
    if value is None and schema.get("nullable"):
        return True
    if members := _members(schema):
        return any(each == value and type(each) is type(value) for each in members)
    return any(str(each) in _TYPES[type(value)] for each in _listed(schema.get("type")))


def _members(schema: dict[str, Any]) -> list[Any]:
    return [schema["const"]] if "const" in schema else _listed(schema.get("enum"))


def _member(table: Any, key: str) -> Any:
    return table.get(key) if isinstance(table, dict) else None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
