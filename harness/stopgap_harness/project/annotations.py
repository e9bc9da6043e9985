"""Which class a parameter's annotation names, through the project's own imports."""

import ast
import builtins
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from stopgap_harness.project.sources import Source, last_name
from stopgap_harness.system.python_files import Function

_ANYTHING = "typing.Any"
_MAY_BE_OF_MLX_LM = re.compile(r"(mlx_lm|mlx\.nn)\..*|typing(_extensions)?\.Any|builtins\.object")
_MOST_IMPORTS = 8  # They may go round in a circle.


def classes_of(parameter: ast.arg, source: Source) -> list[str]:
    """The dotted names of the classes that it may have."""
    return [*_classes(parameter.annotation, source)] if parameter.annotation else []


def other_class(parameter: ast.arg, source: Source) -> str | None:
    """The class that it is annotated as, if no object that mlx-lm makes can be of that."""
    classes = classes_of(parameter, source)
    return None if any(map(_MAY_BE_OF_MLX_LM.fullmatch, classes)) else next(iter(classes), None)


def class_taken_by(install: str, modules: Mapping[str, Source]) -> str | None:
    """`other_class` of an installer's first parameter."""
    module, _, name = install.partition(":")
    if not ((source := modules.get(module)) and (function := source.functions.get(name))):
        return None
    parameters = [*function.args.posonlyargs, *function.args.args]
    return other_class(parameters[0], source) if parameters else None


def _classes(node: ast.expr, source: Source) -> Iterator[str]:
    match node:
        case ast.Constant(str(text)):
            with suppress(SyntaxError, ValueError):
                yield from _classes(ast.parse(text.strip(), mode="eval").body, source)
        case ast.BinOp(left, _, right):
            yield from (*_classes(left, source), *_classes(right, source))
        case ast.Subscript(outer, inner):
            parts = getattr(inner, "elts", [inner])
            by_name = {"Optional": parts, "Union": parts, "Annotated": parts[:1]}
            for part in by_name.get(last_name(outer), [outer]):
                yield from _classes(part, source)
        case ast.Name() | ast.Attribute():
            yield _defined_as(ast.unparse(node), source)


def _defined_as(written: str, source: Source, depth: int = 0) -> str:
    first, dot, rest = written.partition(".")
    if first in source.imported and depth < _MOST_IMPORTS:
        dotted = source.imported[first] + dot + rest
        module, _, name = dotted.rpartition(".")
        home = source.modules.get(module)
        return _defined_as(name, home, depth + 1) if home else dotted
    if classes := [e for e in source.definitions.get(first, ()) if isinstance(e, ast.ClassDef)]:
        return _ANYTHING if _is_only_a_type(classes[0]) else f"{source.module}.{written}"
    if hasattr(builtins, first):
        return f"builtins.{written}"
    return f"mlx_lm.{written}"  # As far as anyone can tell: an alias, or a name from `import *`.


def _is_only_a_type(cls: ast.ClassDef) -> bool:
    """A protocol, or a stub that stands for mlx-lm's objects before a type checker."""
    if any("Protocol" in ast.unparse(base) for base in cls.bases):
        return True
    bodies = [node for each in cls.body if isinstance(each, Function) for node in each.body]
    values = [getattr(node, "value", None) for node in bodies if isinstance(node, ast.Expr)]
    return bool(bodies) and sum(isinstance(each, ast.Constant) for each in values) == len(bodies)
