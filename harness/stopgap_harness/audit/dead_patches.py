"""Tells a patch of a name that mlx-lm lacks from a name that a project adds for itself."""

import ast
import builtins
import re
from collections.abc import Iterator

from stopgap_harness.audit.api import Api
from stopgap_harness.audit.project import Project
from stopgap_harness.audit.reader import Reader
from stopgap_harness.audit.severity import is_plain_method
from stopgap_harness.audit.values import KEEPS_AN_ORIGINAL, Use
from stopgap_harness.system.python_files import Function

_DATA_TYPES = {"bool", "int", "float", "str", "bytes", "list", "dict", "set", "tuple", "Path"}
_COLLECTIONS = (ast.List, ast.Dict, ast.Tuple, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.JoinedStr)


def is_dead(use: Use, reader: Reader, project: Project, new: Api) -> bool:
    """Whether a name that neither target has was meant to replace one, rather than to add one."""
    dotted, _, name = use.ref.dotted.rpartition(".")
    owner = new.find(dotted, is_module=True) or new.find(dotted)
    if owner is None or owner.is_opaque or use.is_mutation or name.startswith("__"):
        return False
    lineage = new.ancestry(owner)
    if sum(len(getattr(each.node, "bases", ())) for each in lineage) >= len(lineage):
        return False  # A base from another package, such as nn.Module, may have it.
    if use.line in _lines_that_set_data(reader.tree, set()) or KEEPS_AN_ORIGINAL.search(name):
        return False
    if _is_only_shared(name, use.line, reader.tree):
        return False
    if owner.node is None and hasattr(builtins, name):
        return False  # The module's own `print` or `input` then stands for the project's.
    # As when a method is put on the generator, and it is the batch that has it.
    siblings = (new.member(cls, name) for _, cls in new.classes(owner.module))
    is_misplaced = name.startswith("_") and any(map(is_plain_method, siblings))
    return is_misplaced or not project.reads(name)


def _is_only_shared(name: str, line: int, tree: ast.AST) -> bool:
    """As in `module.helper = helper`, where the file itself calls `helper`."""
    is_set = is_called = False
    for node in ast.walk(tree):
        match node:
            case ast.Assign(value=ast.Name(value)) if value == name and node.lineno == line:
                is_set = True
            case ast.Call(ast.Name(called)) if called == name:
                is_called = True
    return is_set and is_called


def _lines_that_set_data(scope: ast.AST, settings: set[str]) -> Iterator[int]:
    """Those that plainly set no function, or set something on a subclass's own object."""
    for node in ast.iter_child_nodes(scope):
        match node:
            case ast.Assign(value=value) | ast.Call(ast.Name("setattr"), [_, _, value]) if _is_data(
                value, settings
            ):
                yield node.lineno
            case ast.Attribute(value=ast.Name("self"), ctx=ast.Store()) | ast.Delete():
                yield node.lineno
        inner = settings | {*_settings_of(node)} if isinstance(node, Function) else settings
        yield from _lines_that_set_data(node, inner)


def _is_data(value: ast.expr, settings: set[str]) -> bool:
    match value:
        case ast.Constant(constant):
            return constant is not ...
        case ast.Name(name):
            return name in settings
        case ast.Call(ast.Name(name)):
            return name in _DATA_TYPES
    return isinstance(value, _COLLECTIONS + _OPERATIONS)


def _settings_of(function: Function) -> Iterator[str]:
    """Its parameters and local names that plainly hold data."""
    for statement in function.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ) if isinstance(value, _COLLECTIONS):
                yield name
    for parameter in (*function.args.args, *function.args.kwonlyargs):
        words = set(re.findall(r"\w+", ast.unparse(parameter.annotation or ast.Constant(None))))
        if words & _DATA_TYPES and words <= {*_DATA_TYPES, "None", "Optional"}:
            yield parameter.arg
