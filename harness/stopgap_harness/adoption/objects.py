"""Tells a generator or a model that is passed in, by its annotation or its name."""

import ast
import re

from stopgap_harness.project.annotations import classes_of, other_class
from stopgap_harness.project.sources import Source, last_name, origins_in
from stopgap_harness.system.python_files import Function

MODEL, GENERATOR = "Model", "BatchGenerator"

_BY_NAME = {
    r"(\w+_)?model": MODEL,
    r"_*(batch_gen|(batch_)?generator|gen|bg)": GENERATOR,
    r"_*gen(eration)?_batch": "GenerationBatch",
    r"_*prompt_batch": "PromptProcessingBatch",
}


def kind_of_parameter(parameter: ast.arg, source: Source) -> str | None:
    if other_class(parameter, source):
        return None
    classes = {each.rpartition(".")[2] for each in classes_of(parameter, source)}
    if named := sorted(classes & {*_BY_NAME.values()} - {MODEL}):
        return named[0]
    kind = _by_name(parameter.arg)
    return None if "Module" in classes and kind != MODEL else kind


def kind_of(node: ast.expr, function: Function, source: Source, depth: int = 0) -> str | None:
    """The name of its class. Any part of a model counts as a model."""
    name = last_name(node)
    if isinstance(node, ast.Name):
        origins = origins_in(function).get(name, []) if depth < 4 else []
        kinds = (
            kind_of_parameter(each, source)
            if isinstance(each, ast.arg)
            else kind_of(each, function, source, depth + 1)
            for each in origins
        )
        return next(filter(None, kinds), None)
    if kind := _by_name(name):
        return kind
    match node:
        case ast.Attribute(value) | ast.Subscript(value):
            parts = [value]
        case ast.BoolOp(values=parts):
            return next(
                filter(None, (kind_of(each, function, source, depth) for each in parts)), None
            )
        case ast.Call(called, arguments):
            parts = [called, *arguments[:1]]
        case _:
            parts = []
    return MODEL if any(kind_of(each, function, source, depth) == MODEL for each in parts) else None


def unaliased(node: ast.expr, function: Function | None) -> ast.expr:
    """`nn.Linear` for `linear`, in a function that has only `linear = nn.Linear`."""
    origins = (
        origins_in(function).get(node.id, []) if function and isinstance(node, ast.Name) else []
    )
    return origins[0] if len(origins) == 1 and isinstance(origins[0], ast.Attribute) else node


def _by_name(name: str) -> str | None:
    return next((kind for pattern, kind in _BY_NAME.items() if re.fullmatch(pattern, name)), None)
