"""Arguments whose declared type is now nested otherwise, such as ids that became lists of ids.

A *depth* counts the containers around a value: 0 for `int`, and 2 for `list[list[int]]`.
"""

import ast
import math

from stopgap_harness.audit.values import Arguments
from stopgap_harness.system.python_files import Function

_CONTAINERS = {"list", "set", "sequence", "iterable", "collection"}
_SCALARS = {"int", "float", "str", "bool"}


def least_depth(value: ast.expr) -> float:
    """Of an argument, as far as it is written out. None fits any."""
    match value:
        case ast.Constant(None) | ast.List([]):
            return math.inf
        case ast.List([inner, *_]) | ast.Set([inner, *_]) | ast.ListComp(inner):
            return 1 + least_depth(inner)
        case ast.BinOp(ast.List() as repeated, ast.Mult()):
            return least_depth(repeated)
    return 0


def renested(was: ast.AST | None, now: ast.AST | None, given: Arguments, bound: int) -> str | None:
    """Names an argument that may have a depth which only the old function takes."""
    if not (isinstance(was, Function) and isinstance(now, Function)):
        return None
    places = dict(enumerate(each.arg for each in was.args.args[bound:]))
    before, after = _annotations(was), _annotations(now)
    for name, least in zip(
        [*map(places.get, range(given.positional)), *given.keywords], given.depths, strict=True
    ):
        if name in before and name in after:
            old, new = _depths(before[name]), _depths(after[name])
            if not any(map(math.isnan, old | new)) and any(each >= least for each in old - new):
                types = ast.unparse(before[name]), ast.unparse(after[name])
                return f"{name} was {types[0]}, and is now {types[1]}"
    return None


def _annotations(function: Function) -> dict[str, ast.expr]:
    taken = [*function.args.args, *function.args.kwonlyargs]
    return {each.arg: each.annotation for each in taken if each.annotation}


def _depths(annotation: ast.expr) -> set[float]:
    """Those that it admits, with NaN for a type that says nothing of its depth."""
    match annotation:
        case ast.Constant(None):
            return set()
        case ast.BinOp(left, ast.BitOr(), right):
            return _depths(left) | _depths(right)
        case ast.Subscript(ast.Name("Optional" | "Union"), inner):
            return {depth for each in getattr(inner, "elts", [inner]) for depth in _depths(each)}
        case ast.Subscript(ast.Name(name), inner) if name.lower() in _CONTAINERS:
            return {1 + depth for depth in _depths(inner)}
        case ast.Name("set"):  # It cannot hold lists.
            return {1}
        case ast.Name(name) if name in _SCALARS:
            return {0}
    return {math.nan}
