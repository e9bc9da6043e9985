"""The steps of a patch: the statements of its functions, with what of them has run."""

import ast
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from stopgap_harness.running.runner import Ran
from stopgap_harness.running.statements import BEYOND_INPUTS, Reader, Statement
from stopgap_harness.system.python_files import Function, parse
from stopgap_harness.wire.steps import has_no_code, mark_of


@dataclass
class Reached:
    """What workers have found out. Functions are by file and first line."""

    functions: set[tuple[str, int]] = field(default_factory=set)
    marks: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, ran: Ran) -> "Reached":
        return cls({(file, line) for file, line in ran.sent("function")}, {*ran.sent("ran")})

    def __or__(self, other: "Reached") -> "Reached":
        return Reached(self.functions | other.functions, self.marks | other.marks)

    def definitions(self) -> Iterator[tuple[str, Function | ast.Lambda]]:
        """Each function with its file."""
        for file in sorted({file for file, _ in self.functions}):
            found = functions_in(_tree_of(file))
            yield from (
                (file, each) for each in found if (file, _first_line(each)) in self.functions
            )


@dataclass(frozen=True, order=True)
class Step:
    file: str
    line: int
    mark: str
    arms: tuple[str, ...] = ()  # The marks of those that must run.

    @property
    def is_beyond_inputs(self) -> bool:
        return BEYOND_INPUTS in (self.mark, *self.arms)

    def has_run_whole(self, reached: Reached) -> bool:
        return {self.mark, *self.arms} <= reached.marks


def steps_in(reached: Reached, upstreams: Counter[str] | None = None) -> list[Step]:
    """Those that need accounting for. `upstreams` counts the `head`s in upstream's code."""
    files = {file for file, _ in reached.functions}
    steps = [Step(file, 1, BEYOND_INPUTS) for file in files if not Path(file).is_file()]
    readers = {file: Reader(file, _tree_of(file), reached.marks) for file in files}
    upstreams = upstreams or Counter()
    for file, function in reached.definitions():
        statements, reader = statements_of(function), readers[file]
        # A statement that it has more often than upstream does something more.
        beyond = Counter(map(head, statements)) - upstreams
        for node in statements:
            if head(node) in beyond and not reader.is_idle(node, function):
                steps.append(Step(file, node.lineno, mark_of(file, node), reader.arms(node)))
                parts = reader.parts(node, upstreams)
                steps += [Step(file, node.lineno, each.mark(file)) for each in parts]
        decorators = getattr(function, "decorator_list", ())
        steps += [Step(file, each.lineno, BEYOND_INPUTS) for each in decorators if _remembers(each)]
        if _has_another_default(function, upstreams):
            steps.append(Step(file, function.lineno, BEYOND_INPUTS))
    return sorted(steps)


def defaults_of(function: Function | ast.Lambda) -> list[str]:
    """As `name=value`, of those that are numbers, flags or text."""
    given = function.args
    named = [*zip(given.args[::-1], given.defaults[::-1], strict=False)]
    named += zip(given.kwonlyargs, given.kw_defaults, strict=True)  # type: ignore[arg-type]
    return [
        f"{name.arg}={default.value!r}"
        for name, default in named
        if isinstance(default, ast.Constant) and default.value is not None
    ]


def _has_another_default(function: Function | ast.Lambda, upstreams: Collection[str]) -> bool:
    names = {each.partition("=")[0] for each in upstreams}
    return any(e not in upstreams and e.partition("=")[0] in names for e in defaults_of(function))


def _remembers(decorator: ast.expr) -> bool:
    """That saves time, which no result shows."""
    return ast.unparse(getattr(decorator, "func", decorator)).endswith("cache")


def unreached_in(
    reached: Reached, root: Path, upstreams: Counter[str] | None = None
) -> tuple[str, ...] | None:
    """None if no code of the patch was found."""
    missed = (each for each in steps_in(reached, upstreams) if not each.has_run_whole(reached))
    return places_of(missed, root) if reached.functions else None


def places_of(steps: Iterable[Step], root: Path) -> tuple[str, ...]:
    return tuple(dict.fromkeys(place_of(Path(each.file), each.line, root) for each in steps))


def place_of(file: Path, line: int, root: Path) -> str:
    return f"{file.relative_to(root) if file.is_relative_to(root) else file}:{line}"


def functions_in(tree: ast.AST) -> list[Function | ast.Lambda]:
    return [node for node in ast.walk(tree) if isinstance(node, Function | ast.Lambda)]


def statements_of(function: Function | ast.Lambda) -> list[Statement]:
    """Without those of the functions that it defines."""
    return [function] if isinstance(function, ast.Lambda) else [*_within(function)]


def head(node: Statement) -> str:
    """Its text, less any block under it. That of a `try` is its handlers."""
    handlers = map(ast.unparse, getattr(node, "handlers", ()))
    return " ".join([ast.unparse(node).partition("\n")[0], *handlers])


def _within(parent: ast.AST) -> Iterator[ast.stmt]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt) and not has_no_code(node):
            yield node
        if not isinstance(node, Function | ast.ClassDef | ast.expr):
            yield from _within(node)


@cache
def _tree_of(file: str) -> ast.Module:
    """Empty for code that `exec` has made."""
    return parse(Path(file).read_bytes() if Path(file).is_file() else b"")


def _first_line(function: Function | ast.Lambda) -> int:
    return min(each.lineno for each in [function, *getattr(function, "decorator_list", ())])
