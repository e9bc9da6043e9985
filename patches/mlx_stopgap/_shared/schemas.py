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
_MOST_DEPTH = 8


def value_of(text: str, key: str, parameters: Any, writes_python: bool) -> Any:
    """`UNSURE` if the schema allows no reading. Where it allows two, a string comes second."""
    types = _types_of(_member(_member(parameters, "properties"), key), parameters, _MOST_DEPTH)
    if "string" not in types or text == text.strip():
        literal = _PYTHONS.get(text, text) if writes_python else text
        with suppress(RecursionError, ValueError):
            value = json.loads(literal, strict=False, parse_constant=int)  # int refuses NaN.
            if not isinstance(value, str) and _TYPES[type(value)] & types:
                return value
    return text if "string" in types else UNSURE


def _types_of(schema: Any, root: Any, depth: int) -> set[str]:
    if not (isinstance(schema, dict) and depth):
        return set()
    types = {str(each) for each in _listed(schema.get("type"))}
    if not types:
        for value in [*_listed(schema.get("enum")), *_listed(schema.get("const"))]:
            types |= _TYPES.get(type(value), set())
    parts = [each for key in ("anyOf", "oneOf", "allOf") for each in _listed(schema.get(key))]
    if isinstance(reference := schema.get("$ref"), str):
        parts.append(functools.reduce(_member, reference.split("/")[1:], root))
    types |= {"null"} if schema.get("nullable") else set()
    return types.union(*(_types_of(each, root, depth - 1) for each in parts))


def _member(table: Any, key: str) -> Any:
    return table.get(key) if isinstance(table, dict) else None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
