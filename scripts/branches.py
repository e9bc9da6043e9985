"""The branches of our patches that some run has not taken."""

import ast
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from stopgap_harness.running.steps import head
from stopgap_harness.wire.steps import arms_of, has_no_code, mark_of

# A comment that begins so stands on a branch's first line, or on or above that of its `if`.
NO_WITNESS, NO_PROBE = "# No witness: ", "# No probe: "
_ONLY_TELLING = ("note", "note_change", "note_limit", "marker_ignored", "marker_retokenized")
_EMPTY = ("None", "{}", "[]", "()", "''")


class Branch(NamedTuple):
    file: Path
    line: int
    text: str
    mark: str
    comments: str

    def __str__(self) -> str:
        return f"{self.file.name}:{self.line}: {self.text}"


def untaken(file: Path, ran: Collection[str]) -> list[Branch]:
    """Each only once, by its outermost part. `ran` holds marks."""
    source = file.read_text()
    lines, tree = ["", *source.splitlines()], ast.parse(source)
    statements = [
        each for each in tree.body if not isinstance(each, ast.FunctionDef | ast.ClassDef)
    ]
    at_import = {n.id for each in statements for n in _calls_in(each) if isinstance(n, ast.Name)}

    def branch(node: ast.stmt | ast.expr, under: ast.stmt | ast.ExceptHandler) -> Branch:
        near = {node.lineno, node.lineno - 1, under.lineno, under.lineno - 1}
        comments = "\n".join(lines[at] for at in near)
        return Branch(
            file,
            node.lineno,
            head(node) if isinstance(node, ast.stmt) else ast.unparse(node),
            mark_of(str(file), node),
            comments,
        )

    def within(parent: ast.stmt | ast.ExceptHandler) -> Iterator[Branch]:
        for block in _blocks_of(parent):
            left = [each for each in block if mark_of(str(file), each) not in ran]
            if not all(map(_changes_nothing, left)):
                yield branch(left[0], parent)
            for node in (each for each in block if each not in left):
                yield from (branch(each, node) for each in _untaken_arms(node, str(file), ran))
                yield from within(node)
        for handler in getattr(parent, "handlers", ()):
            yield from within(handler)

    members = [
        m for each in tree.body for m in (each.body if isinstance(each, ast.ClassDef) else [each])
    ]
    functions = [each for each in members if isinstance(each, ast.FunctionDef)]
    return [b for each in functions if each.name not in ("probe", *at_import) for b in within(each)]


def _calls_in(node: ast.AST) -> Iterator[ast.expr]:
    return (each.func for each in ast.walk(node) if isinstance(each, ast.Call))


def _blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    if isinstance(node, ast.ClassDef):
        return []
    blocks = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
    blocks += [case.body for case in getattr(node, "cases", ())]
    return [[each for each in block if not has_no_code(each)] for block in blocks]


def _untaken_arms(node: ast.AST, file: str, ran: Collection[str]) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler):
            continue
        if child not in arms_of(node) or mark_of(file, child) in ran:
            yield from _untaken_arms(child, file, ran)
        elif not (ast.unparse(child) in _EMPTY or _hands_over(child)):
            yield child


def _changes_nothing(node: ast.stmt) -> bool:
    match node:
        case ast.Raise(exc=None):
            return True
        case ast.Return(ast.Call() as call):
            return _hands_over(call)
        case ast.Expr(ast.Call(called)):
            return ast.unparse(called).rpartition(".")[2] in _ONLY_TELLING
    return False


def _hands_over(call: ast.expr) -> bool:
    """Whether it calls mlx-lm's own function, with arguments that it does not work out."""
    if not (isinstance(call, ast.Call) and ast.unparse(call.func) == "original"):
        return False
    given = [*call.args, *(each.value for each in call.keywords)]
    return all(ast.unparse(each).lstrip("*").isidentifier() for each in given)
