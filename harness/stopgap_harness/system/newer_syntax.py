"""Parses source that only a newer Python can, into a tree that this one can walk."""

import ast
import marshal
import subprocess
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from stopgap_harness.errors import OutsideTrouble

# Finds the project's Python.
PYTHON = ContextVar[Callable[[], Path]]("python", default=lambda: Path(sys.executable))

_AS_PLAIN_DATA = """
import ast, marshal, sys
def plain(value):
    if isinstance(value, ast.AST):
        return {"": type(value).__name__} | {key: plain(e) for key, e in vars(value).items()}
    return [*map(plain, value)] if isinstance(value, list) else value
sys.stdout.buffer.write(marshal.dumps(plain(ast.parse(sys.stdin.buffer.read())), 2))
"""
_NEAREST = {"TemplateStr": "JoinedStr", "Interpolation": "FormattedValue", "TypeAlias": "Assign"}


def parse_again(source: bytes, error: SyntaxError) -> ast.Module:
    """Raises the error if the project's Python does no better."""
    try:
        python = PYTHON.get()()
    except OutsideTrouble as trouble:
        error.msg = f"{error.msg}: {trouble}"
        raise error from None
    if python == Path(sys.executable) or not (data := _parsed_by(python, source)):
        raise error
    module: ast.Module = _node(marshal.loads(data))
    return module


@cache
def _parsed_by(python: Path, source: bytes) -> bytes:
    command = [str(python), "-I", "-S", "-c", _AS_PLAIN_DATA]
    return subprocess.run(command, input=source, capture_output=True, cwd="/").stdout


def _node(value: Any) -> Any:
    if not isinstance(value, dict):
        return [*map(_node, value)] if isinstance(value, list) else value
    kind: str = value.pop("")
    if kind == "TypeAlias":
        value["targets"] = [value.pop("name")]
    if "type_params" in value:
        value["type_params"] = []
    known = getattr(ast, _NEAREST.get(kind, kind))
    return known(
        **{k: _node(e) for k, e in value.items() if k in known._fields + known._attributes}
    )
