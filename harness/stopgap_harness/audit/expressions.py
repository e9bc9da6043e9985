"""What an expression in the audited code may stand for. Each use of mlx-lm in it is noted."""

import ast
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from stopgap_harness.audit.api import is_mlx_lm
from stopgap_harness.audit.ledger import Ledger
from stopgap_harness.audit.nesting import least_depth
from stopgap_harness.audit.values import (
    NOTHING,
    Arguments,
    Ref,
    Use,
    UseKind,
    Values,
    concerns_mlx_lm,
    instances_of,
    outermost,
    packed_at,
    refs_in,
    texts_in,
    unpacked_at,
    upstream_in,
)

Scope = ChainMap[str, Values]

# What `self` stands for in a class of the project's, followed by that class's name.
SELF = "self:"

_IMPORTERS = ("importlib.import_module", "__import__", "sys.modules.get", "pytest.importorskip")
_SETTERS = ("setattr", "delattr", "patch.object", "patch.dict", "setitem")
_MUTATORS = ("update", "setdefault", "append", "extend", "pop", "add")
_ON_ANYTHING = ("__dict__", "__doc__", "__file__", "__module__", "__name__", "__new__")
_SEQUENCES = ("list", "sequence", "iterable", "tuple")
_NAME = re.compile(r"[\w.]+|mlx_lm\.[\w.%{}]+")
_GUARDS = {"hasattr", "getattr", "TYPE_CHECKING"}
MODULES = Ref("sys.modules")


class Expressions(ast.NodeVisitor):
    def __init__(self, exported: Callable[[str], Values]) -> None:
        """`exported` says what a dotted name in the project's other files stands for."""
        self.found = Ledger()
        self.globals: dict[str, Values] = {}
        self._exported = exported
        self._scope: Scope = ChainMap(self.globals)
        self._functions: set[str] = set()
        # What the file's own functions are given, by place or keyword, and what they return.
        # Also what its classes keep in their attributes.
        self._flows: dict[tuple[str, int | str | None], Values] = {}

    def generic_visit(self, node: ast.AST) -> Values:
        super().generic_visit(node)
        return NOTHING

    def visit_Constant(self, node: ast.Constant) -> Values:
        if not (isinstance(text := node.value, str) and _NAME.fullmatch(text)):
            return NOTHING
        if text.startswith("mlx_lm."):
            self.found.mentions.add((node.lineno, text))
        return frozenset([text])

    def visit_BinOp(self, node: ast.BinOp) -> Values:
        left, right = texts_in(self.visit(node.left)), texts_in(self.visit(node.right))
        starts = [text for text in left if is_mlx_lm(text) and isinstance(node.op, ast.Add)]
        self.found.explained.update(starts)
        return frozenset(start + end for start in starts for end in right or ["{}"])

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Values:
        texts = {""}
        for part in node.values:
            inner = self.visit(part.value) if isinstance(part, ast.FormattedValue) else NOTHING
            pieces = [str(part.value)] if isinstance(part, ast.Constant) else texts_in(inner)[:20]
            texts = {text + piece for text in sorted(texts)[:20] for piece in pieces or ["{}"]}
        return frozenset(text for text in texts if is_mlx_lm(text))

    def visit_Name(self, node: ast.Name) -> Values:
        return self._scope.get(node.id, NOTHING)

    def visit_Tuple(self, node: ast.Tuple | ast.List | ast.Set) -> Values:
        is_open = any(isinstance(each, ast.Starred) for each in node.elts)
        parts = enumerate(self.visit(each) or NOTHING for each in node.elts)
        return NOTHING.union(*(packed_at(None if is_open else at, part) for at, part in parts))

    visit_List = visit_Set = visit_Tuple

    def visit_IfExp(self, node: ast.IfExp) -> Values:
        with self._guarded_by([node.test]):
            self.visit(node.test)
            return self._visit_all([node.body, node.orelse])

    def visit_BoolOp(self, node: ast.BoolOp) -> Values:
        with self._guarded_by(node.values[:-1]):
            return self._visit_all(node.values)

    @contextmanager
    def _guarded_by(self, tests: Iterable[ast.expr], anyway: bool = False) -> Iterator[None]:
        names = (
            written(each) for test in tests for each in ast.walk(test) if type(each) is ast.Name
        )
        is_guard = anyway or not _GUARDS.isdisjoint(names)
        self.found.guards += is_guard
        yield
        self.found.guards -= is_guard

    def visit_Attribute(self, node: ast.Attribute) -> Values:
        owners = self._owners_of(node)
        if node.attr in _ON_ANYTHING:
            self.found.note_escape(node, frozenset(owners if node.attr == "__dict__" else ()))
            return NOTHING
        values = NOTHING.union(*(self._member(owner, node.attr) for owner in owners))
        self.found.note(node, "attribute", upstream_in(values))
        return values

    def visit_Subscript(self, node: ast.Subscript) -> Values:
        container, key = self.visit(node.value), self.visit(node.slice)
        if MODULES in container:
            return self.found.note_modules(node, "import", key)
        held = frozenset(ref for ref in upstream_in(container) if ref.places and ref.is_instance)
        return held if isinstance(node.slice, ast.Slice) else unpacked_at(None, held)

    def visit_Call(self, node: ast.Call) -> Values:
        called = self.visit(node.func)
        names = [ref.dotted for ref in refs_in(called)] or [written(node.func)]
        first, second, *_ = arguments = [*map(self.visit, node.args), NOTHING, NOTHING]
        keywords = {keyword.arg: self.visit(keyword.value) for keyword in node.keywords}
        if names[0] in self._functions:
            given: list[tuple[int | str, Values]] = [*enumerate(arguments)]
            given += [(name, values) for name, values in keywords.items() if name]
            if any(map(concerns_mlx_lm, [*arguments, *keywords.values()])):
                for key, values in given:
                    self._flow(names[0], key, values)
            return self._flows.get((names[0], None), NOTHING)
        if any(name in _IMPORTERS for name in names):
            homes = texts_in(second | keywords.get("package", NOTHING))
            relative = {home + name for home in homes for name in texts_in(first) if name[0] == "."}
            return self.found.note_modules(node, "import", frozenset(relative) or first)
        if names == ["sys.modules.setdefault"]:
            return self.found.note_modules(node, "inject", first)
        if names == ["sys.modules.update"]:
            keys = [key for each in node.args for key in getattr(each, "keys", ()) if key]
            return self.found.note_modules(node, "inject", self._visit_all(keys))
        if names == ["enumerate"]:
            return packed_at(None, packed_at(1, unpacked_at(None, first)))
        if names == ["zip"]:
            columns = (packed_at(at, unpacked_at(None, e)) for at, e in enumerate(arguments))
            return packed_at(None, NOTHING.union(*columns))
        if names in (["getattr"], ["hasattr"]):
            return self._by_name(node, "attribute", first, second)
        if f".{names[0]}".endswith(tuple(f".{each}" for each in (*_SETTERS, "patch"))):
            self.found.note(node, "patch", [Ref(text) for text in texts_in(first)])
            for replacement in node.args[2:3]:
                self._becomes_method(replacement, first)
            return self._by_name(node, "patch", first, second)
        mutated = [
            ref.dotted.rpartition(".") for ref in upstream_in(called) if not ref.via_instance
        ]
        for owner in (owner for owner, _, method in mutated if method in _MUTATORS):
            self.found.uses.append(Use(node.lineno, "patch", Ref(owner), True, is_mutation=True))
        handed = NOTHING.union(*arguments, *keywords.values())
        # A class with the name of one of its attributes is what a patching helper takes.
        self.found.note_escape(node, handed, classes_too=bool(texts_in(handed)))
        # To call an object is to call its `__call__`, and a subclass has its own `__init__`.
        callees = [ref for ref in upstream_in(called) if not ref.is_instance]
        if callees:
            self.found.note(node, "attribute", callees, arguments=arguments_of(node))
        return instances_of(called)

    def _becomes_method(self, function: ast.expr, owners: Values) -> None:
        """A function that is put on a class gets an object of that class first."""
        if isinstance(function, ast.Name) and function.id in self._functions:
            classes = frozenset(ref for ref in upstream_in(owners) if not ref.is_instance)
            self._flow(function.id, 0, instances_of(classes))

    def _flow(self, function: str, key: int | str | None, values: Values) -> None:
        if values:
            self._flows[function, key] = self._flows.get((function, key), NOTHING) | values

    def _owners(self, node: ast.expr) -> list[Ref]:
        """As `visit`, but a chain of attributes is one use, of its last link."""
        if isinstance(node, ast.Attribute) and node.attr not in _ON_ANYTHING:
            members = (self._member(owner, node.attr) for owner in self._owners_of(node))
            return refs_in(NOTHING.union(*members))
        return refs_in(outermost(self.visit(node)))

    def _owners_of(self, node: ast.Attribute) -> list[Ref]:
        owners = self._owners(node.value)
        self.found.note_access(node, node.attr, owners)
        return owners

    def _member(self, owner: Ref, name: str) -> Values:
        if owner.dotted.startswith(SELF):
            return self._flows.get((owner.dotted, name), NOTHING)
        if name in owner.hidden:
            return NOTHING
        child = owner.child(name)
        return self._exported(child.dotted) or frozenset([child])

    def _by_name(self, node: ast.Call, kind: UseKind, owners: Values, names: Values) -> Values:
        known = [owner for owner in upstream_in(owners) if not owner.is_instance]
        if known and not texts_in(names):
            self.found.doubts.add((node.lineno, f"{kind} of {known[0].dotted} by a computed name"))
        for name in texts_in(names):
            self.found.note_access(node, name, refs_in(owners))
        values = NOTHING.union(
            *(self._member(o, n) for o in refs_in(owners) for n in texts_in(names))
        )
        self.found.note(node, kind, upstream_in(values), is_optional=True)
        return values

    def _annotated(self, node: ast.expr | None) -> Values:
        """The objects that an annotation promises. It is no use: it may never be evaluated."""
        match node:
            case ast.Constant(value=str(text)):
                with suppress(SyntaxError, ValueError):
                    return self._annotated(ast.parse(text, mode="eval").body)
            case ast.BinOp(left=left, right=right):
                return self._annotated(left) | self._annotated(right)
            case ast.Tuple(elts=kinds):
                return NOTHING.union(*map(self._annotated, kinds))
            case ast.Subscript() if written(node.value).endswith(("Optional", "Union")):
                return self._annotated(node.slice)
            case ast.Subscript() if written(node.value).lower().endswith(_SEQUENCES):
                return packed_at(None, self._annotated(node.slice))
            case ast.Name() | ast.Attribute():
                return instances_of(frozenset(self._owners(node)))
        return NOTHING

    def _visit_all(self, nodes: Iterable[ast.AST]) -> Values:
        return NOTHING.union(*(self.visit(node) or NOTHING for node in nodes))


def written(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{written(node.value)}.{node.attr}"
    return getattr(node, "id", "")


def arguments_of(call: ast.Call) -> Arguments:
    plain = [each for each in call.args if not isinstance(each, ast.Starred)]
    named = {each.arg: each.value for each in call.keywords if each.arg}
    is_open = len(plain) + len(named) < len(call.args + call.keywords)
    depths = tuple(map(least_depth, [*plain, *named.values()]))
    return Arguments(len(plain), tuple(named), is_open, depths)
