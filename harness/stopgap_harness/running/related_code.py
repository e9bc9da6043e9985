"""The code of mlx-lm that belongs with a name: what it calls or, for a variable, what reads it."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from stopgap_harness.audit.api import Api, Symbol
from stopgap_harness.system.python_files import Function


@dataclass(frozen=True)
class Code:
    symbol: Symbol
    owner: Symbol | None = None  # The class that `self` stands for.
    name: str = field(default="", compare=False)


def locate(api: Api, name: str) -> Code | None:
    """`name` is as in `replaces`, or dotted."""
    dotted = name.replace(":", ".")
    is_module = ":" not in name and bool(api.file(name))
    if (symbol := api.find(dotted, is_module)) is None:
        return None
    owner = api.find(dotted.rpartition(".")[0])
    return Code(symbol, owner if _is_class(owner) else None, dotted.rpartition(".")[2])


def is_variable(code: Code) -> bool:
    return not isinstance(code.symbol.node, Function | ast.ClassDef | None)


def called_by(api: Api, code: Code) -> dict[str, Code]:
    """By how it names them. A method of an object whose class is unknown is not followed."""
    symbol = code.symbol
    if symbol.node is None or _is_class(symbol):
        owner = symbol if symbol.node else None
        members = {name: api.member(symbol, name) for name in sorted(api.members(symbol))}
        return {
            name: Code(each, owner)
            for name, each in members.items()
            if each and each.node and not each.foreign and (owner or each.module == symbol.module)
        }
    nodes = [*_without_annotations(symbol.node)]
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    found: dict[str, Code] = {}
    for node in (each for each in nodes if isinstance(each, ast.Name | ast.Attribute)):
        for each in _meanings(api, node, code, local):
            if not _is_class(each.symbol):
                is_code = isinstance(each.symbol.node, Function | ast.Assign | ast.AnnAssign)
                found |= {f"{ast.unparse(node)} {each.name}": each} if is_code else {}
            # Layers are called through a local name, as in `for layer in self.layers`.
            elif node in called or (each.name == _OBJECT and isinstance(node, ast.Attribute)):
                methods = ["__call__"] if each.name == _OBJECT else ["__init__", "__post_init__"]
                class_name = getattr(each.symbol.node, "name", "")
                for method in (m for name in methods for m in _member(api, each.symbol, name)):
                    found[f"{ast.unparse(node)} {class_name} {method.name}"] = method
    return found


def readers_of(api: Api, variable: Code) -> dict[str, Code]:
    home, name = variable.symbol.module, variable.name
    modules = {home}
    if not (variable.owner or variable.symbol.foreign):
        for file in (api.root / "mlx_lm").rglob("*.py"):
            module = ".".join(file.relative_to(api.root).with_suffix("").parts)
            is_named = name.encode() in file.read_bytes()
            if is_named and api.member(Symbol(module), name) == variable.symbol:
                modules.add(module)
    readers = {}
    for module in sorted(modules):
        for outer, code in called_by(api, Code(Symbol(module))).items():
            parts = called_by(api, code) if _is_class(code.symbol) else {"": code}
            for inner, part in parts.items():
                if isinstance(node := part.symbol.node, Function) and _reads(node, name):
                    readers[f"{module}.{outer}.{inner}"] = part
    return readers


_OBJECT = "an object"  # In the place of a name: an object of the class, and not the class.


def _meanings(api: Api, node: ast.expr, code: Code, local: set[str]) -> list[Code]:
    match node:
        case ast.Name("self" | "cls") if code.owner:
            return [Code(code.owner, name=_OBJECT if node.id == "self" else "")]
        case ast.Call(ast.Name("super")) if code.owner:
            return [Code(base, name=_OBJECT) for base in api.ancestry(code.owner)[1:2]]
        case ast.Name(name) if name not in local:
            return _member(api, Symbol(code.symbol.module), name)
        case ast.Attribute(value, name):
            owners = [each.symbol for each in _meanings(api, value, code, local)]
            return [each for o in owners if not o.is_opaque for each in _member(api, o, name)]
    return []


def _member(api: Api, owner: Symbol, name: str) -> list[Code]:
    if (found := api.member(owner, name)) is None:
        return []
    if not isinstance(found.node, ast.Attribute):
        return [Code(found, owner if owner.node else None, name)]
    # An attribute of the object: follow `self.name = Class(...)`.
    made = [
        api.member(Symbol(each.module), ast.unparse(call.func))
        for each in api.ancestry(owner)
        for node in ast.walk(each.node or ast.Pass())
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "attr", "") == name
        for call in ast.walk(node.value)
        if isinstance(call, ast.Call)
    ]
    return [Code(each, name=_OBJECT) for each in made if each and _is_class(each)]


def _is_class(symbol: Symbol | None) -> bool:
    return symbol is not None and isinstance(symbol.node, ast.ClassDef)


def _reads(function: Function, name: str) -> bool:
    nodes = _without_annotations(function)
    return any(name in (getattr(n, "id", None), getattr(n, "attr", None)) for n in nodes)


def _without_annotations(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    annotations = getattr(node, "annotation", None), getattr(node, "returns", None)
    for child in ast.iter_child_nodes(node):
        if child not in annotations:
            yield from _without_annotations(child)
