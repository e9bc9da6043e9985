"""How one of mlx-lm's symbols differs between two copies, apart from comments and annotations."""

import ast
from typing import Literal

from stopgap_harness.audit.api import Api, Symbol
from stopgap_harness.system.python_files import Function

Change = Literal["removed", "added", "signature", "body", "absent"]

_IGNORED_FIELDS = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx"}


def change_between(old: Api, was: Symbol, new: Api, now: Symbol) -> Change | None:
    if _signature(old, was) != _signature(new, now):
        return "signature"
    return "body" if _body(old, was) != _body(new, now) else None


def _signature(api: Api, symbol: Symbol) -> object:
    node = symbol.node
    if isinstance(node, Function):
        kinds = {"property", "staticmethod", "classmethod"} & {
            *map(ast.unparse, node.decorator_list)
        }
        return type(node), kinds, _essence(node.args)
    if isinstance(node, ast.ClassDef):
        if constructor := api.member(symbol, "__init__"):
            return _signature(api, constructor)
        bodies = [getattr(each.node, "body", ()) for each in reversed(api.ancestry(symbol))]
        return [
            _essence(each) for body in bodies for each in body if isinstance(each, ast.AnnAssign)
        ]
    return symbol.foreign


def _body(api: Api, symbol: Symbol) -> object:
    if isinstance(symbol.node, ast.ClassDef):
        return [_essence(each.node) for each in api.ancestry(symbol)]
    # Of a module, an import or an instance's attribute, only whether it exists is known.
    is_code = isinstance(symbol.node, Function | ast.Assign | ast.AnnAssign)
    return _essence(symbol.node) if is_code else None


def _essence(node: object, in_class: bool = True) -> object:
    match node:
        case list():
            return [each for item in node if (each := _essence(item, in_class)) is not None]
        case ast.Pass() | ast.Expr(value=ast.Constant()):
            return None
        case ast.AnnAssign(value=None) if not in_class:
            return None
        case ast.AnnAssign(target=target, value=value) | ast.Assign(targets=[target], value=value):
            return "=", _essence(target), _essence(value)
        case ast.Constant(value=constant):
            return repr(constant)
        case ast.arguments():  # Here a None holds the place of an argument without a default.
            defaults = [_essence(each) for each in node.kw_defaults]
            return defaults, [_essence(value) for _, value in ast.iter_fields(node)]
        case ast.AST():
            inside = isinstance(node, ast.ClassDef)
            fields = [v for name, v in ast.iter_fields(node) if name not in _IGNORED_FIELDS]
            return type(node), [_essence(value, inside) for value in fields]
    return node


def changed_members(old: Api, was: Symbol, new: Api, now: Symbol) -> tuple[str, ...]:
    """Of a class: those that are gone or differ, inherited ones included."""
    if not (isinstance(was.node, ast.ClassDef) and isinstance(now.node, ast.ClassDef)):
        return ()
    pairs = {name: (old.member(was, name), new.member(now, name)) for name in old.members(was)}
    return tuple(
        name
        for name, (before, after) in sorted(pairs.items())
        if before and (after is None or change_between(old, before, new, after))
    )
