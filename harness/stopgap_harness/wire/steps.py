"""How a worker is told to follow the statements of a patch, and how both ends name them."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass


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


def has_no_code(node: ast.AST) -> bool:
    is_a_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_only_annotated = isinstance(node, ast.AnnAssign) and node.value is None
    return is_a_docstring or is_only_annotated or isinstance(node, ast.Global | ast.Nonlocal)
