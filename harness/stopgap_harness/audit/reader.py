"""Reads one file, following what its names stand for, and notes each use of mlx-lm."""

import ast
import re
from collections import ChainMap
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import resolve_name

from stopgap_harness.audit.api import Function, is_mlx_lm
from stopgap_harness.audit.ledger import Ledger
from stopgap_harness.audit.values import (
    NOTHING,
    Ref,
    Use,
    UseKind,
    Values,
    concerns_mlx_lm,
    is_class_name,
    refs_in,
    texts_in,
    upstream_first,
    upstream_in,
)

Scope = ChainMap[str, Values]

_IMPORTERS = ("importlib.import_module", "__import__", "sys.modules.get", "pytest.importorskip")
_SETTERS = ("setattr", "delattr", "patch.object", "patch.dict", "setitem")
_MUTATORS = ("update", "setdefault", "append", "extend", "pop", "add")
_ON_ANYTHING = ("__dict__", "__doc__", "__file__", "__module__", "__name__", "__new__")
_NAME = re.compile(r"[\w.]+|mlx_lm\.[\w.%{}]+")
_MODULES = Ref("sys.modules")


class Reader(ast.NodeVisitor):
    """Each `visit` of an expression returns what that expression may stand for."""

    def __init__(
        self,
        package: str,
        exported: Callable[[str], Values],
        public_names: Callable[[str], Iterable[str]],
    ) -> None:
        """`exported` says what a dotted name in the project's other files stands for."""
        self.found = Ledger()
        self.globals: dict[str, Values] = {}
        self._package, self._exported, self._public_names = package, exported, public_names
        self._scope: Scope = ChainMap(self.globals)
        self._declared_global: set[str] = set()
        self._waiting: list[tuple[Function | ast.Lambda, Scope, Values]] = []
        self._functions: set[str] = set()
        self._reading = ""
        # What the file's own functions are given, by place or keyword, and what they return.
        self._flows: dict[tuple[str, int | str | None], Values] = {}

    def read(self, module: ast.Module) -> None:
        """Repeats while a pass finds more of mlx-lm flowing through the file's own functions."""
        for _ in range(4):
            known = dict(self._flows)
            self.found, self._waiting = Ledger(), []
            self._scope, self._declared_global = ChainMap(self.globals), set()
            self._read_once(module)
            if self._flows == known:
                break

    def _read_once(self, module: ast.Module) -> None:
        self.visit(module)
        # Functions afterwards, since they see names that are bound below them.
        for function, enclosing, selves in self._waiting:
            self._reading = getattr(function, "name", "")
            self._scope = enclosing.new_child(self._parameters(function.args, selves))
            self._declared_global = set()
            for node in function.body if isinstance(function.body, list) else [function.body]:
                self.visit(node)

    def _parameters(self, arguments: ast.arguments, selves: Values) -> dict[str, Values]:
        places = {each.arg: at for at, each in enumerate(arguments.posonlyargs + arguments.args)}
        bound = {"super": selves}
        for name in (node.arg for node in ast.walk(arguments) if isinstance(node, ast.arg)):
            keys = [(self._reading, key) for key in (name, places.get(name, name))]
            given = NOTHING.union(*(self._flows.get(key, NOTHING) for key in keys))
            bound[name] = selves | given if name in ("self", "cls") else given
        return bound

    def generic_visit(self, node: ast.AST) -> Values:
        super().generic_visit(node)
        return NOTHING

    def visit_FunctionDef(self, node: Function, selves: Values = NOTHING) -> None:
        self._visit_all([*node.decorator_list, *node.args.defaults])
        self._bind(node.name, NOTHING)
        self._functions.add(node.name)
        self._waiting.append((node, self._scope, selves))

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> None:
        self.visit_FunctionDef(node)

    def visit_Lambda(self, node: ast.Lambda) -> Values:
        self._waiting.append((node, self._scope, NOTHING))
        return NOTHING

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        bases = upstream_in(self._visit_all(node.bases))
        self.found.note(node, "subclass", bases)
        selves: Values = frozenset(Ref(base.dotted, is_instance=True) for base in bases)
        enclosing, self._scope = self._scope, self._scope.new_child()
        for statement in node.body:
            if isinstance(statement, Function):
                overridden = [base.child(statement.name) for base in bases]
                self.found.note(statement, "subclass", overridden, is_optional=True)
                self._visit_all(statement.decorator_list)
                self._waiting.append((statement, enclosing, selves))
            else:
                self.visit(statement)
                names = [
                    each.id for each in getattr(statement, "targets", ()) if hasattr(each, "id")
                ]
                overridden = [base.child(name) for base in bases for name in names]
                self.found.note(statement, "subclass", overridden, is_optional=True)
        self._scope = enclosing
        self._bind(node.name, selves)  # So that a class derived from this one is followed too.

    def visit_Global(self, node: ast.Global) -> None:
        self._declared_global.update(node.names)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self.found.note(node, "import", [Ref(alias.name, is_module=True)])
            bound = alias.name if alias.asname else alias.name.partition(".")[0]
            self._bind(alias.asname or bound, frozenset([Ref(bound, is_module=True)]))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        with suppress(ImportError):  # A relative import from outside any package.
            module = resolve_name("." * node.level + (node.module or ""), self._package)
            for alias in node.names:
                if alias.name == "*":
                    self.found.note(node, "import", [Ref(module, is_module=True)])
                    for name in self._public_names(module):
                        self._bind(name, self._member(Ref(module), name))
                else:
                    values = self._member(Ref(module), alias.name)
                    self.found.note(
                        alias, "import", [r for r in upstream_in(values) if not r.is_instance]
                    )
                    self._bind(alias.asname or alias.name, values)

    def visit_Assign(self, node: ast.Assign) -> None:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                for target, value in zip(targets, [*map(self.visit, values)], strict=True):
                    self._store(target, value)
            case _:
                stored = self.visit(node.value)
                for target in node.targets:
                    self._store(target, stored)

    def visit_AnnAssign(self, node: ast.AnnAssign | ast.AugAssign | ast.NamedExpr) -> Values:
        values: Values = self.visit(node.value) if node.value else NOTHING
        self._store(node.target, values)
        return values

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.visit_AnnAssign(node)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Values:
        return self.visit_AnnAssign(node)

    def visit_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            self._store(target, NOTHING)

    def visit_For(self, node: ast.For) -> None:
        self._store(node.target, self.visit(node.iter))
        self._visit_all([*node.body, *node.orelse])

    def visit_Return(self, node: ast.Return) -> None:
        values = self.visit(node.value) if node.value else NOTHING
        self._flow(
            self._reading, None, frozenset(r for r in upstream_in(values) if not r.via_instance)
        )
        self.found.note_escape(node, values)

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
        return self._visit_all(node.elts)

    visit_List = visit_Set = visit_Tuple

    def visit_IfExp(self, node: ast.IfExp) -> Values:
        self.visit(node.test)
        return self._visit_all([node.body, node.orelse])

    def visit_BoolOp(self, node: ast.BoolOp) -> Values:
        return self._visit_all(node.values)

    def visit_Attribute(self, node: ast.Attribute) -> Values:
        owners = self._owners(node.value)
        if node.attr in _ON_ANYTHING:
            self.found.note_escape(node, frozenset(owners if node.attr == "__dict__" else ()))
            return NOTHING
        values = NOTHING.union(*(self._member(owner, node.attr) for owner in owners))
        self.found.note(node, "attribute", upstream_in(values))
        return values

    def visit_Subscript(self, node: ast.Subscript) -> Values:
        container, key = self.visit(node.value), self.visit(node.slice)
        return self.found.note_modules(node, "import", key) if _MODULES in container else NOTHING

    def visit_Call(self, node: ast.Call) -> Values:
        called = self.visit(node.func)
        names = [ref.dotted for ref in refs_in(called)] or [_written(node.func)]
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
        if names in (["getattr"], ["hasattr"]):
            return self._by_name(node, "attribute", first, second)
        if f".{names[0]}".endswith(tuple(f".{each}" for each in (*_SETTERS, "patch"))):
            self.found.note(node, "patch", [Ref(text) for text in texts_in(first)])
            return self._by_name(node, "patch", first, second)
        mutated = [
            ref.dotted.rpartition(".") for ref in upstream_in(called) if not ref.via_instance
        ]
        for owner in (owner for owner, _, method in mutated if method in _MUTATORS):
            self.found.uses.append(Use(node.lineno, "patch", Ref(owner), True, is_mutation=True))
        handed = NOTHING.union(*arguments, *keywords.values())
        # A class with the name of one of its attributes is what a patching helper takes.
        self.found.note_escape(node, handed, classes_too=bool(texts_in(handed)))
        classes = [ref for ref in upstream_in(called) if ref.is_instance or is_class_name(ref)]
        return frozenset(Ref(ref.dotted, is_instance=True) for ref in classes)

    def _flow(self, function: str, key: int | str | None, values: Values) -> None:
        if values:
            self._flows[function, key] = self._flows.get((function, key), NOTHING) | values

    def _owners(self, node: ast.expr) -> list[Ref]:
        """As `visit`, but a chain of attributes is one use, of its last link."""
        if isinstance(node, ast.Attribute) and node.attr not in _ON_ANYTHING:
            members = (self._member(owner, node.attr) for owner in self._owners(node.value))
            return refs_in(NOTHING.union(*members))
        return refs_in(self.visit(node))

    def _member(self, owner: Ref, name: str) -> Values:
        child = owner.child(name)
        return self._exported(child.dotted) or frozenset([child])

    def _by_name(self, node: ast.Call, kind: UseKind, owners: Values, names: Values) -> Values:
        known = [owner for owner in upstream_in(owners) if not owner.is_instance]
        if known and not texts_in(names):
            self.found.doubts.add((node.lineno, f"{kind} of {known[0].dotted} by a computed name"))
        values = NOTHING.union(
            *(self._member(o, n) for o in refs_in(owners) for n in texts_in(names))
        )
        self.found.note(node, kind, upstream_in(values), is_optional=True)
        return values

    def _store(self, target: ast.expr, values: Values) -> None:
        if isinstance(target, ast.Name):
            self._bind(target.id, values)
        elif isinstance(target, ast.Attribute):
            members = [self._member(owner, target.attr) for owner in self._owners(target.value)]
            self.found.note(target, "patch", upstream_in(NOTHING.union(*members)), is_optional=True)
            self.found.note_escape(target, values)
        elif isinstance(target, ast.Subscript):
            container, key = self.visit(target.value), self.visit(target.slice)
            if _MODULES in container:
                self.found.note_modules(target, "inject", key)
            self.found.note(target, "patch", upstream_in(container))
        else:
            for element in getattr(target, "elts", ()):
                self._store(element, values)  # Each could get any of the values.

    def _bind(self, name: str, values: Values) -> None:
        names = self.globals if name in self._declared_global else self._scope.maps[0]
        # Added to, not replaced: `except ImportError: X = None` must not hide what X was.
        names[name] = frozenset(sorted(names.get(name, NOTHING) | values, key=upstream_first)[:40])

    def _visit_all(self, nodes: Iterable[ast.AST]) -> Values:
        return NOTHING.union(*(self.visit(node) or NOTHING for node in nodes))


def _written(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_written(node.value)}.{node.attr}"
    return getattr(node, "id", "")
