"""What a model writes in its template's own form parses back to the same value."""

import importlib
import pkgutil
from collections.abc import Iterator
from random import Random
from typing import Any

from mlx_lm import tool_parsers

from stopgap_harness.kit import expect, violation
from stopgap_scenarios.generated._call_writers import WRITERS, Arguments

NAMES = ["f", "read_file", "get-weather", "fs.read", "mcp__git__log2"]
KEYS = ["v", "path", "old_text", "dry-run", "Limit2"]
PIECES = ["x = 1", "    ", "\\n", *"a \n\t\"'\\,:{}<&\u00e9"]
# Strings that read as another type.
LOOKALIKES = ["5", "007", "1.50", "true", "False", "null", "None", "[1]", '{"a": 1}', '"q"', ""]
VALUES: dict[str, list[Any]] = {
    "integer": [0, -7, 2**53 + 1, -(10**20) - 1],
    "number": [0.1, -2.5, 1e-7, 3, 2**53 + 1],
    "boolean": [True, False],
    "array": [[], [1, 2], ["a, b", " c"], [True, None], [{"k": [2**53 + 1]}]],
    "object": [{}, {"a": 1, "b": "}"}, {"deep": {"on": False, "text": "x: 1"}}],
}


def parsers() -> list[str]:
    modules = (each.name for each in pkgutil.iter_modules(tool_parsers.__path__))
    return [name for name in modules if not name.startswith("_")]


def inputs(chance: Random, count: int = 60) -> Iterator[dict[str, Any]]:
    for parser in filter(WRITERS.__contains__, parsers()):
        for _ in range(count):
            keys = chance.sample(KEYS, chance.choice([0, 1, 1, 1, 2, 3]))
            drawn = {key: _argument(chance, WRITERS[parser].tags) for key in keys}
            yield {
                "parser": parser,
                "name": chance.choice(NAMES),
                "arguments": {key: value for key, (value, _) in drawn.items()},
                "schemas": {key: schema for key, (_, schema) in drawn.items()},
            }


def _argument(chance: Random, tags: tuple[str, ...]) -> tuple[Any, dict[str, Any]]:
    kind, other = chance.choice(["string"] * 4 + [*VALUES]), chance.choice(["null"] * 4 + [*VALUES])
    text = "".join(chance.choices([*PIECES, *tags * 3], k=chance.randint(1, 5)))
    for tag in tags:  # Only text right after it tells a tag in a value from one that was doubled.
        text = text.replace(tag, f"{tag}x")
    # Bare text cannot say which of two allowed types it has, so a union must not allow both.
    if kind != "string":
        value = chance.choice(VALUES[kind])
    elif chance.random() < 0.3:
        value = chance.choice(LOOKALIKES)
        other = "null" if value not in ("null", "None") else "boolean"
    else:
        value, other = text, "null" if other == "object" else other
    if chance.random() < 0.4:
        return value, {"type": kind}
    kinds = list(dict.fromkeys([kind, other]))
    unions: list[Any] = [
        {"type": kinds},
        *({key: [{"type": k} for k in kinds]} for key in ("anyOf", "oneOf")),
    ]
    may_be_null = other == "null" and kind != "string"
    return None if may_be_null and chance.random() < 0.2 else value, chance.choice(unions)


def observe(parser: str, arguments: Arguments, schemas: dict[str, Any], name: str = "f") -> None:
    expect_read(parser, WRITERS[parser].write(name, arguments), arguments, schemas, name)


def expect_read(
    parser: str, text: str, arguments: Arguments, schemas: dict[str, Any], name: str = "f"
) -> None:
    parameters = {"type": "object", "properties": schemas, "required": [*arguments]}
    found = read(parser, text, parameters, name)
    expect(found, f"{name}({arguments!r})", f"the call that {parser} reads")


def read(parser: str, text: str, parameters: dict[str, Any], name: str = "f") -> str:
    """The calls as text, since Python takes 1, 1.0 and True for equal."""
    parse = importlib.import_module(f"mlx_lm.tool_parsers.{parser}").parse_tool_call
    tools = [{"type": "function", "function": {"name": name, "parameters": parameters}}]
    try:
        parsed = parse(text, tools)
    except (AttributeError, SyntaxError, ValueError) as error:
        violation(f"{parser} cannot read {text!r}: {type(error).__name__}")
    calls = parsed if isinstance(parsed, list) else [parsed]
    return ", ".join(f"{call.get('name')}({call.get('arguments')!r})" for call in calls)
