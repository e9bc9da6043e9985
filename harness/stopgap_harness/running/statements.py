"""What a statement of a project's patch asks of the inputs, before it is accounted for."""

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from stopgap_harness.system.python_files import Function
from stopgap_harness.wire.steps import (
    EDITS_OF_TEXT,
    Part,
    arms_of,
    has_no_code,
    mark_of,
    parts_of,
    tables_in,
)

Statement = ast.stmt | ast.Lambda  # A lambda stands for its `return`.
BEYOND_INPUTS = "beyond inputs"  # In the place of a mark, for what no input can show.

_LEVELS = "debug|info|warning|warn|error|exception|critical|log"
_LOGS = re.compile(
    rf"(?:.*[._])?(?:log|logger|logging|getLogger\(.*\))\.(?:{_LEVELS})|warnings\.warn"
    r"|traceback\.print_exc",
    re.IGNORECASE,
)
# The methods that a log line or its condition may call, and still only log.
_ONLY_READING = {
    *("isEnabledFor", "getLogger", "format", "join", "item", "tolist", "get", "keys", "values"),
    *("items", "time", "monotonic", "perf_counter", "sum", "max", "min", "any", "all"),
    *("get_active_memory", "get_peak_memory", "get_cache_memory", "dumps", "format_exc"),
}
# These change only a value's form, so it is no extra if they never change anything.
_OF_FORM = {
    *("list", "tuple", "dict", "int", "float", "bool", "str", "copy", "deepcopy", "cast", "array"),
    *("asarray", "stop_gradient", "reshape", "squeeze", "broadcast_to", "atleast_2d", "iter"),
}
_OF_THE_MACHINE = ("environ", "getenv", "metal", "platform", "device_info")
_CONDITIONAL = ast.If | ast.IfExp | ast.While


class Reader:
    """Of one file. `ran` holds the marks of what has run."""

    def __init__(self, file: str, tree: ast.Module, ran: Collection[str]) -> None:
        self._file, self._ran = file, ran
        nodes = [*ast.walk(tree)]
        self._defined = {each.name for each in nodes if isinstance(each, Function | ast.ClassDef)}
        imports = (each for each in nodes if isinstance(each, ast.Import | ast.ImportFrom))
        self._imported = {(a.asname or a.name).partition(".")[0] for n in imports for a in n.names}
        self._tables = tables_in(tree)
        self._assigned = defaultdict[str, list[ast.AST]](list)
        for node in (each for each in nodes if isinstance(each, ast.Assign | ast.AnnAssign)):
            for name in ast.walk(node):
                if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store):
                    self._assigned[name.id] += ast.walk(node.value or name)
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
        elif isinstance(node, ast.Try) and self._may_call_upstream(node.body):
            # To go on after an error of upstream's is to do something, however little it takes.
            blocks = [h.body for h in node.handlers if h.body[-1] not in self._raising_again]
        firsts = [next((n for n in block if not has_no_code(n)), block[0]) for block in blocks]
        inline = [arm for each in _expressions_of(node) for arm in arms_of(each)]
        arms: list[ast.stmt | ast.expr] = [*firsts, *inline]
        marks = [mark_of(self._file, each) for each in arms]
        if any(map(self._is_beyond_inputs, _outside_conditions(node))):
            marks.append(BEYOND_INPUTS)
        return tuple(marks)

    def parts(self, node: Statement, upstreams: Collection[str]) -> Iterator[Part]:
        """Those that are not in upstream's statements too."""
        whole = node.value if isinstance(node, ast.Expr) else None
        for each in _outside_conditions(node):
            for part in parts_of(each, self._tables):
                if part.member:
                    is_work = not (isinstance(node, ast.Raise) or _is_only_of_form(each))
                    texts = self._words_in(part.member)
                else:
                    is_work = each is not whole and self._may_do_more(each)
                    texts = {ast.unparse(each)}
                if is_work and not all(any(t in head for head in upstreams) for t in texts):
                    yield part

    def _words_in(self, member: ast.AST) -> set[str]:
        """What it draws on, however the patch has named its variables."""
        nodes = [each for node in ast.walk(member) for each in (node, *self._behind(node))]
        return {word for each in nodes if (word := _word_of(each))}

    def _may_do_more(self, call: ast.AST) -> bool:
        """The project's own functions have steps, and what a variable holds is upstream's."""
        if not isinstance(call, ast.Call):
            return True
        first, *_, last = ast.unparse(call.func).split(".") * 2
        is_a_librarys = first in self._imported or first in vars(builtins)
        return last in ("get", *EDITS_OF_TEXT) or (is_a_librarys and last not in _OF_FORM)

    def _is_beyond_inputs(self, node: ast.AST) -> bool:
        return any(map(_reads_the_machine, [node, *self._behind(node)]))

    def _behind(self, node: ast.AST) -> list[ast.AST]:
        """All that is assigned to it, if it is a name."""
        return self._assigned.get(getattr(node, "id", ""), [])

    def _only_logs(self, block: Iterable[ast.stmt]) -> bool:
        return all(
            has_no_code(node)
            or isinstance(node, ast.Pass)
            or node in self._raising_again
            or (isinstance(node, ast.Expr) and _logs(node.value))
            or (
                isinstance(node, ast.If)
                and _only_reads(node.test)
                and self._only_logs([*node.body, *node.orelse])
            )
            for node in block
        )

    def _may_call_upstream(self, block: Iterable[ast.stmt]) -> bool:
        calls = (n for node in block for n in ast.walk(node) if isinstance(n, ast.Call))
        names = {ast.unparse(each.func) for each in calls if not _logs(each)}
        others = names - self._defined - vars(builtins).keys()
        return any(not each.startswith("mx.") for each in others)


def _is_only_of_form(node: ast.AST) -> bool:
    """A call whose keywords are like `strict` of `zip`, or `dtype` of `mx.array`."""
    called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    return called in vars(builtins) or called.rpartition(".")[2] in _OF_FORM


def _word_of(node: ast.AST) -> str | None:
    match node:
        case ast.Attribute(attr=word) | ast.keyword(arg=str(word)):
            return word
        case ast.Constant(str() | int() as value):
            return repr(value).strip("'")
    return None


def _outside_conditions(node: Statement) -> list[ast.AST]:
    """A condition is judged by the arms that it chooses between."""
    parts = [*_expressions_of(node)]
    tests = [each.test for each in (node, *parts) if isinstance(each, _CONDITIONAL)]
    tests += [test for each in parts if isinstance(each, ast.comprehension) for test in each.ifs]
    within = {each for test in tests for each in ast.walk(test)}
    return [each for each in parts if each not in within]


def _only_reads(node: ast.expr) -> bool:
    calls = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
    return all(each.attr in _ONLY_READING for each in calls if isinstance(each, ast.Attribute))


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
    given = [*value.args, *(each.value for each in value.keywords)]
    return (is_printed or bool(_LOGS.fullmatch(called))) and all(map(_only_reads, given))
