"""A tool call as a template writes it, whole or damaged, and its schema."""

import importlib
from collections.abc import Callable
from typing import Any

from stopgap_harness.kit.checks import NotApplicable, expect
from stopgap_harness.kit.workloads.call_writers import WRITERS, damaged
from stopgap_harness.kit.workloads.workload import Given, Workload

Schema = dict[str, Any]

# TAG stands for each closing tag of the format. Only text right after one tells it from damage.
_STRINGS = [
    "a",
    "  x = 1\n",
    "\nx\n",
    "\t",
    "x\r\n",
    "aTAGb",
    "TAGx\ny",
    "a}b",
    "a, b: c",
    "\"'\\",
    "<&\u00e9",
]
_LOOKALIKES = ["5", "007", "1.50", "true", "False", "null", "None", "[1]", '{"a": 1}', '"q"', ""]
_OTHERS = [5, 0, -7, 2**53 + 1, -(10**20) - 1, 0.1, 1e-7, True, False, None]
_NESTED = [[], [1, 2], ["a, b", " c"], [True, None], [{"k": [2**53 + 1]}], {}, {"a": 1, "b": "}"}]
_TYPES = {str: "string", bool: "boolean", float: "number", list: "array", dict: "object"}
_NULL, _STRING = {"type": "null"}, {"type": "string"}

# Ways to write a schema that allows one type, and perhaps null.
_SCHEMAS: dict[str, Callable[[Schema], Schema]] = {
    "plain": lambda plain: plain,
    "type list": lambda plain: {"type": [plain["type"], "null"]},
    "anyOf": lambda plain: {"anyOf": [plain, _NULL]},
    "oneOf": lambda plain: {"oneOf": [_NULL, plain]},
    "allOf": lambda plain: {"allOf": [plain]},
    "zod": lambda plain: {"anyOf": [{"not": {}}, plain]},
    "nullable": lambda plain: plain | {"nullable": True},
    "$ref": lambda plain: {"$ref": "#/$defs/a~1b"},
    "$ref through a list": lambda plain: {"$ref": "#/$defs/union/anyOf/0"},
    "$ref to definitions": lambda plain: {"$ref": "#/definitions/a"},
    "additionalProperties": lambda plain: plain,
    "number": lambda plain: {"type": "number"} if plain["type"] == "integer" else plain,
}
# Under these a text has two readings, so mlx-lm's own stands.
_LOOSE_SCHEMAS: dict[str, Callable[[Schema], Schema]] = {
    "or a string": lambda plain: {"anyOf": [_STRING, plain]},
    "enum": lambda plain: _STRING | {"enum": ["x", "y"]},
    "enum in a union": lambda plain: _STRING | {"anyOf": [{"const": "x"}]},
    "pattern": lambda plain: _STRING | {"pattern": "^[a-z]+$"},
}
# Ways to write the schema of all the arguments.
_ROOTS: dict[str, Callable[[Schema], Schema]] = {
    "plain": lambda whole: whole,
    "allOf": lambda whole: _definitions_in(whole) | {"allOf": [whole]},
    "$ref": lambda whole: _definitions_in(whole) | {"$ref": "#/whole", "whole": whole},
}
# The formats in which several calls come to the parser as one text.
_BETWEEN_CALLS = {"pythonic": ", ", "minimax_m2": "", "mistral": "[TOOL_CALLS]"}
_ALLOWING_NULL = ("type list", "anyOf", "oneOf", "nullable")


def _definitions_in(schema: Schema) -> Schema:
    return {key: schema[key] for key in ("$defs", "definitions")}


def _read(given: Given) -> str | None:
    """The calls as text, since Python takes 1, 1.0 and True for equal. None if it raises."""
    try:
        parse = importlib.import_module(f"mlx_lm.tool_parsers.{given.parser}").parse_tool_call
    except ModuleNotFoundError as error:
        raise NotApplicable(f"this mlx-lm has no parser {given.parser}") from error
    if given.parser not in WRITERS:
        raise NotApplicable(f"we do not know how calls are written for {given.parser}")
    text, tools = _text(given), [{"type": "function", "function": _function(given)}]
    try:
        parsed = parse(text, tools)
    except (AttributeError, SyntaxError, TypeError, ValueError):
        return None
    calls = parsed if isinstance(parsed, list) else [parsed]
    return ", ".join(f"{call.get('name')}({call.get('arguments')!r})" for call in calls)


def _own_value(given: Given) -> Any:
    if isinstance(given.value, str):
        return given.value.replace("TAG", "x".join(WRITERS[given.parser].tags))
    return given.value


def _arguments(given: Given) -> dict[str, Any]:
    own, other = {given.key: _own_value(given)}, {"mode": "w"}
    return {"none": own, "after": own | other, "before": other | own}[given.other_argument]


def _text(given: Given) -> str:
    text = WRITERS[given.parser].write(given.name, _arguments(given))
    if given.calls == 2:
        if given.parser not in _BETWEEN_CALLS:
            raise NotApplicable("each call has markers of its own")
        first, second = (text[:-1], text[1:]) if given.parser == "pythonic" else (text, text)
        text = first + _BETWEEN_CALLS[given.parser] + second
    if given.spelling == "5.0 for 5":
        text = text.replace("5", "5.0") if given.value == 5 else text
    elif given.spelling == "with an id":
        text = text.replace("[ARGS]", "[CALL_ID]a1b2c3d4e[ARGS]", 1)
    if given.damage is None:
        return text
    if given.damage >= len(texts := [*damaged(text)]):
        raise NotApplicable("the call has fewer tags")
    return str(texts[given.damage])


def _function(given: Given) -> Schema:
    plain = {"type": _TYPES.get(type(given.value), "integer")}
    schemas = dict.fromkeys(_arguments(given), _STRING)
    listing = {"const": {"const": _own_value(given)}, "enum of it": {"enum": [_own_value(given)]}}
    schemas[given.key] = listing.get(given.schema) or (_SCHEMAS | _LOOSE_SCHEMAS)[given.schema](
        plain
    )
    parameters: Schema = {
        "type": "object",
        "properties": schemas,
        "required": [*schemas] if given.is_required else [],
        "definitions": {"a": plain},
        "$defs": {"a/b": plain, "union": {"anyOf": [plain, _NULL]}},
    }
    if given.schema == "additionalProperties":
        parameters["additionalProperties"] = schemas.pop(given.key)
    parameters = _ROOTS[given.root](parameters)
    return {"name": given.name, "parameters": parameters}


def _has_one_reading(given: Given) -> bool:
    if given.damage is not None or given.schema in _LOOSE_SCHEMAS:
        return False
    if given.value is None:
        return given.schema in _ALLOWING_NULL
    if given.value in ("null", "None"):
        return bool(given.is_required) and given.schema not in _ALLOWING_NULL
    return True


def _stocks_reading(session: tuple[Given, str | None]) -> dict[str, int]:
    """Where no rule applies, a reading that fits the schema is the measure."""
    given, read = session
    if given.damage is None and given.schema in _LOOSE_SCHEMAS:
        is_right = given.value == "\nx\n" and given.schema != "or a string" and "'x'" in str(read)
        is_list = isinstance(given.value, list) and repr(given.value) in str(read)
        is_right |= is_list and given.schema == "or a string"
    else:
        is_right = given.value == "a" or (given.value == "null" and ": None" in str(read))
    return {read: 0} if read and is_right and not _has_one_reading(given) else {}


CALLS = Workload(
    "calls",
    {
        "parser": [*WRITERS],
        "value": [*_STRINGS, *_LOOKALIKES, *_OTHERS, *_NESTED],
        "schema": [*_SCHEMAS, "const", "enum of it", *_LOOSE_SCHEMAS],
        "root": [*_ROOTS],
        "is_required": [True, False],
        "name": ["f", "get-weather", "fs.read", "mcp__git__log2"],
        "key": ["v", "old_text", "dry-run", "Limit2"],
        "other_argument": ["none", "after", "before"],
        "spelling": ["the template's", "5.0 for 5", "with an id"],
        "calls": [1, 2],
        "damage": [None, *range(42)],
    },
    lambda given: (given, _read(given)),
    answer=lambda session: None,
    delivered=_stocks_reading,
    is_cheap=True,
    ways=("parser",),
)


@CALLS.rule
def reads_what_was_written(given: Given, session: tuple[Given, str | None]) -> None:
    if _has_one_reading(given):
        right = ", ".join([f"{given.name}({_arguments(given)!r})"] * given.calls)
        read = session[1]
        if given.spelling == "5.0 for 5" and read:  # To JSON Schema, that is an integer.
            read = read.replace(": 5.0", ": 5")
        expect(read, right, f"the call that {given.parser} reads")
