"""How a worker is told to follow the statements of a patch, and how both ends name them."""

import ast
import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

EDITS_OF_TEXT = ("replace", "strip", "lstrip", "rstrip", "removeprefix", "removesuffix", "lower")
_MOST_MEMBERS = 20  # Each takes a copy of the others, and a longer table is rarely typed by hand.


@dataclass(frozen=True)
class Following:
    folders: Sequence[str]  # Where the patch's code may be,
    package: str | None = None  # besides in this package.
    names: Sequence[str] = ()  # Of mlx-lm, under which that code stands.
    is_whole: bool = False  # The functions that its installer defines are all the patch's,
    takes_all: bool = False  # and so is any other there that runs.
    compiled: str | None = None  # A folder in which workers share the code that they have marked.
    files: Sequence[str] | None = None  # If it is known that only these hold the patch.
    left_out: Sequence[str] = ()  # The marks of the statements to skip.


def mark_of(file: str, node: ast.stmt | ast.expr | ast.keyword) -> str:
    span = f"{node.lineno}.{node.col_offset}-{node.end_lineno}.{node.end_col_offset}"
    return f"{file}:{span}:{type(node).__name__}"


def arms_of(node: ast.AST) -> list[ast.expr]:
    """The parts of an expression that need not be evaluated when it is."""
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    return node.values[1:] if isinstance(node, ast.BoolOp) else []


class Part(NamedTuple):
    """Work within an expression. To leave it out is to put a smaller one in its place."""

    node: ast.expr
    without: ast.expr
    member: ast.expr | ast.keyword | None = None  # What is left out, if it is one of several.

    def mark(self, file: str) -> str:
        how = f"less {mark_of('', self.member)}" if self.member else mark_of("", self.without)
        return f"{mark_of(file, self.node)} {how}"


def tables_in(module: ast.Module) -> dict[str, ast.expr]:
    """The lists, tuples, sets and dicts that are written out at its top, by name."""
    return {
        ast.unparse(name): node.value
        for node in module.body
        if isinstance(node, ast.Assign | ast.AnnAssign)
        if isinstance(node.value, ast.List | ast.Tuple | ast.Set | ast.Dict)
        for name in (node.targets if isinstance(node, ast.Assign) else [node.target])
    }


def parts_of(node: ast.AST, tables: Mapping[str, ast.expr]) -> list[Part]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in tables:
        return [each._replace(node=node) for each in _members_of(tables[node.id])]
    return [*_operations_of(node), *_members_of(node)]


def _members_of(node: ast.AST) -> list[Part]:
    """The terms of a sum, the entries of a list or a table, and a call's keywords."""
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return [Part(node, left, right), Part(node, right, left)]
        case ast.List(members, ast.Load()) | ast.Tuple(members, ast.Load()) | ast.Set(members):
            return _each_left_out(node, members, "elts") if len(members) > 1 else []
        case ast.Dict(keys, values):
            return _each_left_out(node, [*map(_key_or_value, keys, values)], "keys", "values")
        case ast.Call(keywords=keywords):
            return _each_left_out(node, keywords, "keywords")
    return []


def _key_or_value(key: ast.expr | None, value: ast.expr) -> ast.expr:
    return key or value  # `**more` has no key.


def _each_left_out(
    node: ast.expr, members: Sequence[ast.expr | ast.keyword], *fields: str
) -> list[Part]:
    parts = []
    for at, member in enumerate(members if len(members) <= _MOST_MEMBERS else ()):
        without = copy.copy(node)
        for field in fields:
            setattr(without, field, [*getattr(node, field)[:at], *getattr(node, field)[at + 1 :]])
        parts.append(Part(node, without, member))
    return parts


def _operations_of(node: ast.AST) -> list[Part]:
    match node:
        case ast.BoolOp(ast.Or(), [*_, last]):
            return [Part(node, last)]
        case ast.BinOp(left, ast.BitAnd() | ast.BitOr(), right):
            return [Part(node, left), Part(node, right)]
        case ast.BinOp(left, _, right) if _is_a_setting(right):
            return [Part(node, left)]
        case ast.BinOp(left, ast.Add() | ast.Mult(), right) if _is_a_setting(left):
            return [Part(node, right)]
        case ast.Subscript(value, ast.Slice() as cut, ast.Load()) if _is_a_limit(cut):
            return [Part(node, value)]
        case ast.Call(called, given) if not any(isinstance(each, ast.Starred) for each in given):
            return [Part(node, each) for each in _stand_ins(called, given)]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return (
                [Part(node, _unfiltered(node))] if any(each.ifs for each in node.generators) else []
            )
    return []


def _stand_ins(called: ast.expr, given: list[ast.expr]) -> list[ast.expr]:
    name = _last_name(called)
    if (name, len(given)) == ("where", 3):
        return given[1:]
    if (name, len(given)) in (("getattr", 3), ("get", 2)):
        return given[-1:]
    if isinstance(called, ast.Attribute) and name in EDITS_OF_TEXT:
        return [called.value]
    return [each for each in given[:2] if not _is_a_constant(each)][:1]


def _unfiltered(node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> ast.expr:
    whole = copy.deepcopy(node)
    for each in whole.generators:
        each.ifs = []
    return whole


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "attr", getattr(node, "id", "")))


def _is_a_setting(node: ast.expr) -> bool:
    return _last_name(node).isupper() and len(_last_name(node)) > 1  # Models call sizes B and L.


def _is_a_constant(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) or _is_a_setting(node)


def _is_a_limit(cut: ast.Slice) -> bool:
    """As in `[:64]` and `[-WINDOW:]`."""
    size = getattr(cut.lower, "operand", None) if cut.upper is None else cut.upper
    return size is not None and _is_a_constant(size) and getattr(size, "value", None) != 1


def has_no_code(node: ast.AST) -> bool:
    is_a_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_only_annotated = isinstance(node, ast.AnnAssign) and node.value is None
    return is_a_docstring or is_only_annotated or isinstance(node, ast.Global | ast.Nonlocal)
