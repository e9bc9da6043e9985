"""The lines of a patch that no input reached."""

import ast
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from stopgap_harness.system.python_files import parse

# By file, the first line of each of the patch's functions, and the lines that have run.
Reached = dict[str, dict[str, list[int]]]
# A statement, and the head of the one that it stands under.
Statement = tuple[str, str]


def joined(parts: Iterable[Reached]) -> Reached:
    whole: Reached = {}
    for part in parts:
        for file, found in part.items():
            known = whole.setdefault(file, {"functions": [], "lines": []})
            whole[file] = {key: sorted({*known[key], *found[key]}) for key in known}
    return whole


def unreached_lines(
    reached: Reached, root: Path, upstreams: Iterable[Path] = ()
) -> tuple[str, ...]:
    """As `file:line`. Left out is what upstream's files have too, and what only handles errors."""
    theirs = {each for file in upstreams for _, each in _statements(parse(file.read_bytes()), ())}
    missed = []
    for name, found in reached.items():
        file, ran = Path(name), set(found["lines"])
        shown = file.relative_to(root) if file.is_relative_to(root) else file
        lines = {
            node.lineno
            for function in _functions_at(found["functions"], file)
            for node, statement in _statements(function, ran)
            if statement not in theirs
        }
        missed += [f"{shown}:{line}" for line in sorted(lines)]
    return tuple(missed)


def _functions_at(lines: Collection[int], file: Path) -> Iterator[ast.AST]:
    for node in ast.walk(parse(file.read_bytes())):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        if min([node.lineno, *(each.lineno for each in node.decorator_list)]) in lines:
            yield node


def _statements(parent: ast.AST, ran: Collection[int]) -> Iterator[tuple[ast.stmt, Statement]]:
    """Those that have not run."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.ExceptHandler | ast.expr):
            continue
        if isinstance(node, ast.stmt) and not (_has_run(node, ran) or _only_raises(node, parent)):
            under = "" if isinstance(parent, ast.FunctionDef) else _head(parent)
            yield node, (under, _head(node))
        yield from _statements(node, ran)


def _head(node: ast.AST) -> str:
    return ast.unparse(node).partition("\n")[0] if isinstance(node, ast.stmt) else ""


def _has_run(node: ast.stmt, ran: Collection[int]) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    has_no_code = is_docstring or isinstance(node, ast.Global | ast.Nonlocal | ast.Pass)
    return has_no_code or any(n in ran for n in range(node.lineno, (node.end_lineno or 0) + 1))


def _only_raises(node: ast.stmt, parent: ast.AST) -> bool:
    """It raises, or stands in a branch that does."""
    branches = [getattr(parent, name, []) for name in ("body", "orelse")]
    is_in_one = any(node in each and isinstance(each[-1], ast.Raise) for each in branches)
    return isinstance(node, ast.Raise) or (isinstance(parent, ast.If) and is_in_one)
