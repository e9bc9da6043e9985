"""Where a call is damaged, or a value can be read in two ways, mlx-lm's own reading stands."""

from collections.abc import Iterator
from random import Random
from typing import Any

from stopgap_harness.kit.checks import Violation
from stopgap_harness.wire.observations import Delivered
from stopgap_scenarios.generated._call_writers import WRITERS, damaged
from stopgap_scenarios.generated.tool_arguments import parsers, read

STRING = {"type": "string"}
ARGUMENTS: list[dict[str, Any]] = [{"path": "a.txt", "mode": "w"}, {"size": 5, "path": "a\nb"}]
SCHEMAS = {"path": STRING, "mode": STRING, "size": {"type": "integer"}}
COLOURS = {"enum": ["red", "blue"]}
# By the parsers that read it rightly: a value as it is written, and its schema.
LOOSE: list[tuple[tuple[str, ...], Any, dict[str, Any]]] = [
    (("qwen3_coder", "minimax_m2", "minicpm5", "muse_spark"), "null", STRING),
    *(
        (("minimax_m2", "glm47", "longcat", "muse_spark"), "\nred\n", schema)
        for schema in (
            STRING | COLOURS,
            {"const": "red"},
            STRING | {"anyOf": [COLOURS]},
            {"allOf": [STRING, COLOURS]},
            STRING | {"pattern": "^[a-z]+$"},
        )
    ),
    *(
        (("minicpm5", "qwen3_coder", "glm47"), text, {"anyOf": [STRING, {"type": kind}]})
        for text, kind in (("['a', 'b']", "array"), ("{'a': 1}", "object"), ("5", "integer"))
    ),
]


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for parser in filter(WRITERS.__contains__, parsers()):
        for arguments in ARGUMENTS:
            schemas = {key: SCHEMAS[key] for key in arguments}
            for text in damaged(WRITERS[parser].write("f", arguments)):
                yield {"parser": parser, "text": text, "schemas": schemas}
    for names, value, schema in LOOSE:
        for parser in filter(parsers().__contains__, names):
            text = WRITERS[parser].write("f", {"v": value})
            yield {"parser": parser, "text": text, "schemas": {"v": schema}}


def observe(parser: str, text: str, schemas: dict[str, Any]) -> Delivered:
    try:
        return Delivered({read(parser, text, {"properties": schemas}): 0})
    except Violation:
        return Delivered()
