"""Tells from a project's source whether a value is code."""

import ast

from stopgap_harness.project.sources import Source, last_name
from stopgap_harness.system.python_files import Function


def is_function(value: ast.expr, source: Source) -> bool:
    if isinstance(value, ast.Call):
        is_bound = last_name(value.func) in ("MethodType", "partial", "__get__")
        return is_bound or any(map(_returns_a_function, _named(value.func, source)))
    return isinstance(value, ast.Lambda) or any(
        isinstance(each, Function) for each in _named(value, source)
    )


def is_own_object(value: ast.expr, source: Source) -> bool:
    """Whether it makes a callable object of a class in this file, as one that wraps a layer."""
    classes = _named(value.func, source) if isinstance(value, ast.Call) else []
    return any(getattr(node, "name", "") == "__call__" for each in classes for node in each.body)


def _returns_a_function(maker: Function | ast.ClassDef) -> bool:
    inner = {node.name for node in maker.body if isinstance(node, Function)}
    return any(isinstance(n, ast.Return) and last_name(n.value) in inner for n in maker.body)


def _named(node: ast.expr, source: Source) -> list[Function | ast.ClassDef]:
    return source.definitions.get(node.id, []) if isinstance(node, ast.Name) else []
