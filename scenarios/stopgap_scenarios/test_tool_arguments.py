"""A tool gets the arguments that the model wrote."""

from random import Random
from typing import Any

from stopgap_harness.kit import Record, control, scenario
from stopgap_harness.kit.checks import Violation
from stopgap_scenarios.generated._call_writers import WRITERS
from stopgap_scenarios.generated.tool_arguments import expect_read, inputs, observe, parsers


@scenario("tool-argument-whitespace", faulty_in=">=0.30.7")
def test_a_string_keeps_its_indentation() -> None:
    """With glm47 and minimax_m2, a string keeps the spaces and the newline at its ends."""
    for parser in ("glm47", "minimax_m2"):
        expect_unchanged(parser, "  x = 1\n", {"type": "string"})


@scenario("tool-argument-tag", faulty_in=">=0.30.7")
def test_a_string_can_hold_the_closing_tag() -> None:
    """With qwen3_coder, the string a</parameter>b arrives whole."""
    expect_unchanged("qwen3_coder", "a</parameter>b", {"type": "string"})


@scenario(
    "tool-argument-optional",
    faulty_in=">=0.30.7",
    links=["https://github.com/ml-explore/mlx-lm/issues/1907"],
)
def test_an_optional_value_keeps_its_type() -> None:
    """With qwen3_coder, 5 and false keep their types under a schema that also allows null."""
    for text, value, kind in (("5", 5, "integer"), ("false", False, "boolean")):
        schema = {"anyOf": [{"type": kind}, {"type": "null"}]}
        control_plain("qwen3_coder")
        written = WRITERS["qwen3_coder"].write("f", {"v": text})
        expect_read("qwen3_coder", written, {"v": value}, {"v": schema})


@scenario("tool-argument-big-integer", faulty_in=">=0.32.0")
def test_a_large_integer_keeps_its_digits() -> None:
    """With qwen3_coder, an integer that no float can hold arrives unchanged."""
    expect_unchanged("qwen3_coder", 9007199254740993, {"type": "integer"})


@scenario("tool-argument-schema-forms", faulty_in=">=0.30.7")
def test_a_schema_decides_however_it_is_written() -> None:
    """zod's optional string, a $ref through a list, and 5.0 for an integer give the right type."""
    integer, nothing = {"type": "integer"}, {"type": "null"}
    cases: list[tuple[str, Any, dict[str, Any]]] = [
        ("123", "123", {"anyOf": [{"not": {}}, {"type": "string"}]}),
        ("5", 5, {"$ref": "#/properties/w/anyOf/0"}),
        ("5", 5, {"$ref": "#/properties/a~1b"}),
        ("5.0", 5, {"anyOf": [integer, nothing]}),
    ]
    others = {"w": {"anyOf": [integer, nothing]}, "a/b": integer}
    for parser in ("qwen3_coder", "glm47"):
        control_plain(parser)
        # To JSON Schema 5.0 is an integer, and glm47 gives that.
        for text, value, schema in cases if parser == "qwen3_coder" else cases[:-1]:
            written = WRITERS[parser].write("f", {"v": text})
            expect_read(parser, written, {"v": value}, {"v": schema} | others)


@scenario("tool-argument-call-id", faulty_in=">=0.30.7")
def test_an_id_is_not_taken_for_the_name() -> None:
    """Mistral Small 3.2 writes an id between a tool's name and its arguments. The name is kept."""
    control_plain("mistral")
    expect_read("mistral", "f[CALL_ID]a1b2c3d4e[ARGS]{}", {}, {})


@scenario("tool-argument-round-trip", faulty_in=">=0.30.7")
def test_every_parser_reads_what_its_template_writes(record: Record) -> None:
    """Every parser gives back generated names, keys and values, under unions and nullable types."""
    for parser in parsers():
        if parser in WRITERS:
            control_plain(parser)
    if unknown := [parser for parser in parsers() if parser not in WRITERS]:
        record(unchecked=f"{', '.join(unknown)}, whose form of call we cannot write")

    wrong: dict[str, Violation] = {}
    for case in inputs(Random(0), count=40):
        try:
            observe(**case)
        except Violation as violation:
            wrong.setdefault(case["parser"], violation)
    record(wrong_parsers=list(wrong))
    if wrong:
        raise next(iter(wrong.values()))


def expect_unchanged(parser: str, value: Any, schema: dict[str, Any]) -> None:
    control_plain(parser)
    observe(parser, {"v": value}, {"v": schema})


def control_plain(parser: str) -> None:
    try:
        observe(parser, {"v": "a"}, {"v": {"type": "string"}})
    except Violation as violation:
        control(False, f"a plain call is read, but {violation}")
