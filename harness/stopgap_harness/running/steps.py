"""The steps of a patch: the statements of its functions, with what of them has run."""

import ast
import builtins
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from stopgap_harness.running.runner import Ran
from stopgap_harness.system.python_files import Function, parse
from stopgap_harness.wire.steps import arms_of, has_no_code, mark_of, options_of

Statement = ast.stmt | ast.Lambda  # A lambda stands for its `return`.

_CONDITIONAL = ast.If | ast.IfExp | ast.While
_OF_THE_MACHINE = ("environ", "getenv", "metal", "platform", "device_info")
_LEVELS = "debug|info|warning|warn|error|exception|critical|log"
_LOGS = re.compile(
    rf"(?:.*[._])?(?:log|logger|logging|getLogger\(.*\))\.(?:{_LEVELS})|warnings\.warn"
    r"|traceback\.print_exc",
    re.IGNORECASE,
)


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

    def has_run_whole(self, reached: Reached) -> bool:
        return {self.mark, *self.arms} <= reached.marks


def steps_in(reached: Reached, upstreams: Counter[str] | None = None) -> list[Step]:
    """Those that need accounting for. `upstreams` counts the `head`s in upstream's code."""
    files = {file for file, _ in reached.functions}
    steps = [Step(file, 1, "code with no source") for file in files if not Path(file).is_file()]
    readers = {file: _Reader(file, _tree_of(file), reached.marks) for file in files}
    for file, function in reached.definitions():
        statements = statements_of(function)
        # A statement that it has more often than upstream does something more.
        beyond = Counter(map(head, statements)) - (upstreams or Counter())
        steps += [
            Step(file, node.lineno, mark_of(file, node), readers[file].arms(node))
            for node in statements
            if head(node) in beyond and not readers[file].is_idle(node, function)
        ]
    return sorted(steps)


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
    """Its text, less any block under it."""
    return ast.unparse(node).partition("\n")[0]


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


class _Reader:
    def __init__(self, file: str, tree: ast.Module, ran: Collection[str]) -> None:
        self._file, self._ran = file, ran
        nodes = [*ast.walk(tree)]
        self._defined = {each.name for each in nodes if isinstance(each, Function | ast.ClassDef)}
        self._settings = {
            name.id
            for node in nodes
            if isinstance(node, ast.Assign | ast.AnnAssign)
            if any(map(_reads_the_machine, ast.walk(node)))
            for name in ast.walk(node)
            if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)
        }
        self._raising_again = {
            node
            for handler in nodes
            if isinstance(handler, ast.ExceptHandler)
            for node in ast.walk(handler)
            if isinstance(node, ast.Raise)
            if node.exc is None or ast.unparse(node.exc) == handler.name
        }

    def is_idle(self, node: Statement, function: Function | ast.Lambda) -> bool:
        """Whether it only logs, raises again what it caught, or gives the None that is due."""
        if isinstance(node, ast.Lambda):
            return _is_none(node.body) or _logs(node.body)
        if isinstance(node, ast.Return) and node is getattr(function, "body", [])[-1]:
            if isinstance(node.value, ast.Name):
                has_given_a_value = mark_of(self._file, node.value) in self._ran
                return mark_of(self._file, node) in self._ran and not has_given_a_value
            return _is_none(node.value)
        return self._only_logs([node])

    def arms(self, node: Statement) -> tuple[str, ...]:
        blocks = []
        if isinstance(node, ast.If):
            blocks = [each for each in (node.body, node.orelse) if not self._only_logs(each)]
        elif isinstance(node, ast.Try) and self._calls_a_wrapped_function(node.body):
            # To go on after an error of upstream's is to do something, however little it takes.
            blocks = [h.body for h in node.handlers if h.body[-1] not in self._raising_again]
        firsts = [next((n for n in block if not has_no_code(n)), block[0]) for block in blocks]
        inline = [arm for each in _expressions_of(node) for arm in arms_of(each)]
        arms: list[ast.stmt | ast.expr] = [*firsts, *inline]
        return *(mark_of(self._file, each) for each in arms), *self._options(node)

    def _options(self, node: Statement) -> Iterator[str]:
        """Not those of a condition: what it chooses between are arms."""
        parts = [*_expressions_of(node)]
        tests = [each.test for each in (node, *parts) if isinstance(each, _CONDITIONAL)]
        tests += [
            test for each in parts if isinstance(each, ast.comprehension) for test in each.ifs
        ]
        in_a_test = {each for test in tests for each in ast.walk(test)}
        for part in (each for each in parts if each not in in_a_test):
            yield from (option.mark(self._file) for option in options_of(part))
            if _reads_the_machine(part) or getattr(part, "id", None) in self._settings:
                yield "another machine, or another setting"

    def _only_logs(self, block: Iterable[ast.stmt]) -> bool:
        return all(
            has_no_code(node)
            or isinstance(node, ast.Pass)
            or node in self._raising_again
            or (isinstance(node, ast.Expr) and _logs(node.value))
            or (isinstance(node, ast.If) and self._only_logs([*node.body, *node.orelse]))
            for node in block
        )

    def _calls_a_wrapped_function(self, block: Iterable[ast.stmt]) -> bool:
        """One that a variable holds, or that of a base class."""
        calls = (n for node in block for n in ast.walk(node) if isinstance(n, ast.Call))
        names = {each.func.id for each in calls if isinstance(each.func, ast.Name)}
        return bool(names - self._defined - vars(builtins).keys()) or "super" in names


def _expressions_of(node: ast.AST) -> Iterator[ast.AST]:
    """Those that the statement evaluates itself."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.Lambda):
            yield child
            yield from _expressions_of(child)


def _reads_the_machine(node: ast.AST) -> bool:
    """What no input can vary."""
    return getattr(node, "attr", getattr(node, "id", None)) in _OF_THE_MACHINE


def _is_none(value: ast.expr | None) -> bool:
    return value is None or (isinstance(value, ast.Constant) and value.value is None)


def _logs(value: ast.expr) -> bool:
    if not isinstance(value, ast.Call):
        return False
    files = [ast.unparse(each.value) for each in value.keywords if each.arg == "file"]
    called = ast.unparse(value.func)
    is_printed = called == "print" and all(each.endswith(("stderr", "stdout")) for each in files)
    return is_printed or bool(_LOGS.fullmatch(called))
