"""How a worker is told to follow the statements of a patch, and how both ends name them."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple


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


def mark_of(file: str, node: ast.stmt | ast.expr) -> str:
    span = f"{node.lineno}.{node.col_offset}-{node.end_lineno}.{node.end_col_offset}"
    return f"{file}:{span}:{type(node).__name__}"


def arms_of(node: ast.AST) -> list[ast.expr]:
    """The parts of an expression that need not be evaluated when it is."""
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    return node.values[1:] if isinstance(node, ast.BoolOp) else []


class Option(NamedTuple):
    """A choice with no arm of its own. A setting or a limit can hide in one."""

    node: ast.expr
    # It is taken if the operand is true, the call finds a value, or the limit is its result.
    kind: Literal["true", "found", "limit"]
    at: int = -1  # Which of the call's arguments is the default or the limit.

    def mark(self, file: str) -> str:
        return f"{mark_of(file, self.node)} {self.kind} {self.at}"


def options_of(node: ast.AST) -> list[Option]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or):
        return [Option(each, "true") for each in node.values[:-1]]
    if not isinstance(node, ast.Call) or node.keywords:
        return []
    if any(isinstance(each, ast.Starred) for each in node.args):
        return []
    called = ast.unparse(node.func)
    if (called.rpartition(".")[2], len(node.args)) in (("getattr", 3), ("get", 2), ("getenv", 2)):
        return [Option(node, "found")]
    limits = [at for at, each in enumerate(node.args) if _is_a_constant(each)]
    is_limited = called in ("min", "max") and len(node.args) == 2 and len(limits) == 1
    return [Option(node, "limit", limits[0])] if is_limited else []


def _is_a_constant(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) or ast.unparse(node).rpartition(".")[2].isupper()


def has_no_code(node: ast.AST) -> bool:
    is_a_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_only_annotated = isinstance(node, ast.AnnAssign) and node.value is None
    return is_a_docstring or is_only_annotated or isinstance(node, ast.Global | ast.Nonlocal)
