"""A tool gets the arguments that the model wrote."""

import importlib.util
import json
import pkgutil

from mlx_lm import tool_parsers

from stopgap_harness.kit import (
    Inputs,
    Record,
    control,
    expect,
    inputs,
    require,
    scenario,
    violation,
)
from stopgap_harness.kit.workloads.call_writers import WRITERS

RULE = "reads_what_was_written"
QWEN = {"parser": "qwen3_coder"}


@scenario("tool-argument-whitespace", faulty_in=">=0.30.7")
@inputs("calls", RULE, *({"parser": p, "value": "  x = 1\n"} for p in ("glm47", "minimax_m2")))
def test_a_string_keeps_its_indentation(named: Inputs) -> None:
    """With glm47 and minimax_m2, a string keeps the spaces and the newline at its ends."""
    named.expect({"parser": "glm47"})


@scenario("tool-argument-tag", faulty_in=">=0.30.7")
@inputs("calls", RULE, QWEN | {"value": "a</parameter>b"})
def test_a_string_can_hold_the_closing_tag(named: Inputs) -> None:
    """With qwen3_coder, the string a</parameter>b arrives whole."""
    named.expect(QWEN)


@scenario(
    "tool-argument-optional",
    faulty_in=">=0.30.7",
    links=["https://github.com/ml-explore/mlx-lm/issues/1907"],
)
@inputs("calls", RULE, *(QWEN | {"value": value, "schema": "anyOf"} for value in (5, False)))
def test_an_optional_value_keeps_its_type(named: Inputs) -> None:
    """With qwen3_coder, 5 and false keep their types under a schema that also allows null."""
    named.expect(QWEN)


@scenario("tool-argument-big-integer", faulty_in=">=0.32.0")
@inputs("calls", RULE, QWEN | {"value": 9007199254740993})
def test_a_large_integer_keeps_its_digits(named: Inputs) -> None:
    """With qwen3_coder, an integer that no float can hold arrives unchanged."""
    named.expect(QWEN)


@scenario("tool-argument-schema-forms", faulty_in=">=0.30.7")
@inputs(
    "calls",
    RULE,
    {"parser": "glm47", "value": "123", "schema": "zod"},
    QWEN | {"value": 5, "schema": "$ref through a list"},
    QWEN | {"value": 5, "schema": "anyOf", "spelling": "5.0 for 5"},
)
def test_a_schema_decides_however_it_is_written(named: Inputs) -> None:
    """zod's optional string, a $ref through a list, and 5.0 for an integer give the right type."""
    named.expect(QWEN)


@scenario("tool-argument-call-id", faulty_in=">=0.30.7")
@inputs("calls", RULE, {"parser": "mistral", "spelling": "with an id"})
def test_an_id_is_not_taken_for_the_name(named: Inputs) -> None:
    """Mistral Small 3.2 writes an id between a tool's name and its arguments. The name is kept."""
    named.expect({"parser": "mistral"})


@scenario("tool-argument-round-trip", faulty_in=">=0.30.7")
@inputs(
    "calls",
    RULE,
    *(
        {"parser": parser} | input
        for parser in WRITERS
        for input in (
            {"value": "a", "other_argument": "after", "damage": None},
            {"value": "\nx\n", "schema": "anyOf", "name": "get-weather"},
            {"value": "null", "is_required": True},
            {"value": [1, 2], "schema": "$ref", "key": "dry-run"},
        )
    ),
)
def test_every_parser_reads_what_its_template_writes(named: Inputs, record: Record) -> None:
    """Every parser gives back names, keys and values, under unions and references too."""
    parsers = {each.name for each in pkgutil.iter_modules(tool_parsers.__path__)}
    if unknown := sorted(name for name in parsers - WRITERS.keys() if name[0] != "_"):
        record(unchecked=f"{', '.join(unknown)}, whose form of call we cannot write")
    named.expect()


@scenario("tool-argument-bare-key", faulty_in=">=0.31.2")
def test_a_bare_key_can_hold_a_hyphen() -> None:
    """With gemma4 and no tools to go by, the key max-age is read."""
    module = "mlx_lm.tool_parsers.gemma4"
    require(importlib.util.find_spec(module) is not None, "gemma4 parser", since="0.31.2")
    parse = importlib.import_module(module).parse_tool_call
    control(parse("call:f{age:1}")["arguments"] == {"age": 1}, "a plain key is read")
    try:
        expect(parse("call:f{max-age:1}")["arguments"], {"max-age": 1}, "the arguments")
    except json.JSONDecodeError as error:
        violation(f"the parser raises JSONDecodeError: {error}")
