"""Compiles a module so that each statement asks whether to run, and each arm says that it has.

coverage.py would not do: it sees no choice within a line, and cannot leave a statement out.
"""

import ast
import copy
import hashlib
import marshal
from contextlib import suppress
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType
from typing import Any

from stopgap_harness.files import write_whole
from stopgap_harness.wire.steps import Part, arms_of, has_no_code, mark_of, parts_of, tables_in

# A built-in that marked code calls with a mark. It answers false for what is to be left out.
ASK = "__stopgap_runs__"
_ANNOTATIONS = ("annotation", "returns")
_NO_CONTEXT = "__import__('contextlib').nullcontext()"


def marked(file: str, shared: str | None) -> CodeType:
    source = Path(file).read_bytes()
    name = hashlib.sha256(MAGIC_NUMBER + file.encode() + source).hexdigest()
    if shared and (kept := Path(shared, name)).exists():
        return marshal.loads(kept.read_bytes())  # type: ignore[no-any-return]
    module = ast.parse(source, file)
    tree = ast.fix_missing_locations(_Marker(file, module).visit(module))
    code: CodeType = compile(tree, file, "exec", dont_inherit=True)
    if shared:
        with suppress(OSError):  # It only saves time.
            kept.parent.mkdir(exist_ok=True)
            write_whole(kept, marshal.dumps(code))
    return code


class _Marker(ast.NodeTransformer):
    def __init__(self, file: str, module: ast.Module) -> None:
        self._file, self._is_in_a_function = file, False
        self._tables = copy.deepcopy(tables_in(module))

    def visit(self, node: ast.AST) -> Any:
        # Arms and parts are named as they were written, before anything within them is marked.
        arms = [*map(self._asking, arms_of(node))]
        parts = parts_of(node, self._tables) if self._is_in_a_function else []
        parts = [each._replace(without=copy.deepcopy(each.without)) for each in parts]
        is_a_step = self._is_in_a_function and not has_no_code(node)
        self._visit_within(node)
        if isinstance(node, ast.expr):
            return self._expression(node, arms, parts)
        return self._statement(node) if is_a_step and isinstance(node, ast.stmt) else node

    def _visit_within(self, node: ast.AST) -> None:
        around = self._is_in_a_function
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef):
            self._is_in_a_function = not isinstance(node, ast.ClassDef)
        # A program may read its annotations as text.
        annotations = {key: vars(node).pop(key) for key in _ANNOTATIONS if key in vars(node)}
        self.generic_visit(node)
        vars(node).update(annotations)
        self._is_in_a_function = around

    def _expression(self, node: ast.expr, arms: list[ast.expr], parts: list[Part]) -> ast.expr:
        if isinstance(node, ast.IfExp):
            node.body, node.orelse = map(_after, arms, (node.body, node.orelse))
        elif isinstance(node, ast.BoolOp):
            node.values[1:] = map(_after, arms, node.values[1:])
        elif isinstance(node, ast.Lambda):
            node.body = ast.IfExp(self._asking(node), node.body, ast.Constant(None))
        marked = node
        for part in parts:
            asking = _asking(part.mark(self._file), node)
            marked = ast.copy_location(ast.IfExp(asking, marked, part.without), node)
        return marked

    def _statement(self, node: ast.stmt) -> ast.stmt:
        if isinstance(node, ast.With | ast.AsyncWith):  # Its body runs either way.
            for item in node.items:
                nothing = _placed(ast.parse(_NO_CONTEXT, mode="eval").body, node)
                item.context_expr = ast.IfExp(self._asking(node), item.context_expr, nothing)
            return node
        if isinstance(node, ast.Return) and isinstance(name := node.value, ast.Name):
            is_none = ast.Compare(name, [ast.Is()], [ast.Constant(None)])
            node.value = _after(ast.BoolOp(ast.Or(), [is_none, self._asking(name)]), name)
        return ast.copy_location(ast.If(self._asking(node), [node], []), node)

    def _asking(self, node: ast.stmt | ast.expr) -> ast.expr:
        return _asking(mark_of(self._file, node), node)


def _asking(mark: str, at: ast.AST) -> ast.expr:
    return _placed(ast.Call(ast.Name(ASK, ast.Load()), [ast.Constant(mark)], []), at)


def _after(first: ast.expr, value: ast.expr) -> ast.expr:
    both = ast.Tuple([first, value], ast.Load())
    return ast.copy_location(ast.Subscript(both, ast.Constant(1), ast.Load()), value)


def _placed(new: ast.expr, at: ast.AST) -> ast.expr:
    """So that a traceback names the lines that it would have."""
    for node in ast.walk(new):
        ast.copy_location(node, at)
    return new
