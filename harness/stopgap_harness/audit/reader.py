"""Reads one file, following what its names stand for, and notes each use of mlx-lm."""

import ast
from collections import ChainMap
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import resolve_name

from stopgap_harness.audit.api import Function, is_mlx_lm
from stopgap_harness.audit.values import NOTHING, Ref, Use, UseKind, Values

Scope = ChainMap[str, Values]

_IMPORTERS = ("importlib.import_module", "__import__", "sys.modules.get", "pytest.importorskip")
_SETTERS = ("setattr", "delattr", "patch.object", "patch.dict", "setitem")
_MUTATORS = ("update", "setdefault", "append", "extend", "pop", "add")
_ON_ANYTHING = ("__dict__", "__doc__", "__file__", "__module__", "__name__", "__new__")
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
        self.uses: list[Use] = []
        self.unresolved: list[tuple[int, str]] = []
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
        """Again, as long as more of mlx-lm is found to pass through the file's own functions."""
        for _ in range(4):
            known = dict(self._flows)
            self.uses, self.unresolved, self._waiting = [], [], []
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
        bases = _upstream(self._visit_all(node.bases))
        self._note(node, "subclass", bases)
        selves: Values = frozenset(Ref(base.dotted, is_instance=True) for base in bases)
        enclosing, self._scope = self._scope, self._scope.new_child()
        for statement in node.body:
            if isinstance(statement, Function):
                overridden = [base.child(statement.name) for base in bases]
                self._note(statement, "subclass", overridden, is_optional=True)
                self._visit_all(statement.decorator_list)
                self._waiting.append((statement, enclosing, selves))
            else:
                self.visit(statement)
        self._scope = enclosing
        self._bind(node.name, selves)  # So that a class derived from this one is followed too.

    def visit_Global(self, node: ast.Global) -> None:
        self._declared_global.update(node.names)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self._note(node, "import", [Ref(alias.name, is_module=True)])
            bound = alias.name if alias.asname else alias.name.partition(".")[0]
            self._bind(alias.asname or bound, frozenset([Ref(bound, is_module=True)]))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        with suppress(ImportError):  # A relative import from outside any package.
            module = resolve_name("." * node.level + (node.module or ""), self._package)
            for alias in node.names:
                if alias.name == "*":
                    self._note(node, "import", [Ref(module, is_module=True)])
                    for name in self._public_names(module):
                        self._bind(name, self._member(Ref(module), name))
                else:
                    values = self._member(Ref(module), alias.name)
                    self._note(alias, "import", [r for r in _upstream(values) if not r.is_instance])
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
        self._flow(self._reading, None, frozenset(r for r in _upstream(values) if r.is_module))
        self._note_escape(node, values)

    def visit_Constant(self, node: ast.Constant) -> Values:
        is_a_name = isinstance(node.value, str) and node.value.replace(".", "").isidentifier()
        return frozenset([str(node.value)]) if is_a_name else NOTHING

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Values:
        texts = {""}
        for part in node.values:
            inner = self.visit(part.value) if isinstance(part, ast.FormattedValue) else NOTHING
            pieces = [str(part.value)] if isinstance(part, ast.Constant) else _texts(inner)[:20]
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
            self._note_escape(node, frozenset(owners if node.attr == "__dict__" else ()))
            return NOTHING
        values = NOTHING.union(*(self._member(owner, node.attr) for owner in owners))
        self._note(node, "attribute", _upstream(values))
        return values

    def visit_Subscript(self, node: ast.Subscript) -> Values:
        container, key = self.visit(node.value), self.visit(node.slice)
        return self._modules(node, "import", key) if _MODULES in container else NOTHING

    def visit_Call(self, node: ast.Call) -> Values:
        called = self.visit(node.func)
        names = [ref.dotted for ref in _refs(called)] or [_written(node.func)]
        first, second, *_ = arguments = [*map(self.visit, node.args), NOTHING, NOTHING]
        keywords = {keyword.arg: self.visit(keyword.value) for keyword in node.keywords}
        if names[0] in self._functions:
            given: list[tuple[int | str, Values]] = [*enumerate(arguments)]
            given += [(name, values) for name, values in keywords.items() if name]
            if any(not ref.is_instance for _, values in given for ref in _upstream(values)):
                for key, values in given:
                    self._flow(names[0], key, values)
            return self._flows.get((names[0], None), NOTHING)
        if any(name in _IMPORTERS for name in names):
            return self._modules(node, "import", first)
        if names == ["sys.modules.setdefault"]:
            return self._modules(node, "inject", first)
        if names == ["sys.modules.update"]:
            keys = [key for each in node.args for key in getattr(each, "keys", ()) if key]
            return self._modules(node, "inject", self._visit_all(keys))
        if names in (["getattr"], ["hasattr"]):
            return self._by_name(node, "attribute", first, second)
        if f".{names[0]}".endswith(tuple(f".{each}" for each in (*_SETTERS, "patch"))):
            self._note(node, "patch", [Ref(text) for text in _texts(first)])
            return self._by_name(node, "patch", first, second)
        mutated = [ref.dotted.rpartition(".") for ref in _upstream(called) if not ref.via_instance]
        for owner in (owner for owner, _, method in mutated if method in _MUTATORS):
            self.uses.append(Use(node.lineno, "patch", Ref(owner), True, is_mutation=True))
        self._note_escape(node, NOTHING.union(*arguments, *keywords.values()))
        classes = [ref for ref in _upstream(called) if ref.is_instance or _is_class_name(ref)]
        return frozenset(Ref(ref.dotted, is_instance=True) for ref in classes)

    def _flow(self, function: str, key: int | str | None, values: Values) -> None:
        if values:
            self._flows[function, key] = self._flows.get((function, key), NOTHING) | values

    def _owners(self, node: ast.expr) -> list[Ref]:
        """As `visit`, but a chain of attributes is one use, of its last link."""
        if isinstance(node, ast.Attribute) and node.attr not in _ON_ANYTHING:
            members = (self._member(owner, node.attr) for owner in self._owners(node.value))
            return _refs(NOTHING.union(*members))
        return _refs(self.visit(node))

    def _member(self, owner: Ref, name: str) -> Values:
        child = owner.child(name)
        return self._exported(child.dotted) or frozenset([child])

    def _by_name(self, node: ast.Call, kind: UseKind, owners: Values, names: Values) -> Values:
        known = [owner for owner in _upstream(owners) if not owner.is_instance]
        if known and not _texts(names):
            self.unresolved.append((node.lineno, f"{kind} of {known[0].dotted} by a computed name"))
        values = NOTHING.union(*(self._member(o, n) for o in _refs(owners) for n in _texts(names)))
        self._note(node, kind, _upstream(values), is_optional=True)
        return values

    def _modules(self, node: ast.expr, kind: UseKind, names: Values) -> Values:
        modules = [Ref(name, is_module=True) for name in _texts(names)]
        for module in _upstream(frozenset(modules)):
            if "{}" in module.dotted:
                self.unresolved.append((node.lineno, f"{kind} of {module.dotted}, a computed name"))
        modules = [module for module in modules if "{}" not in module.dotted]
        self._note(node, kind, modules)
        return frozenset(modules)

    def _store(self, target: ast.expr, values: Values) -> None:
        if isinstance(target, ast.Name):
            self._bind(target.id, values)
        elif isinstance(target, ast.Attribute):
            members = [self._member(owner, target.attr) for owner in self._owners(target.value)]
            self._note(target, "patch", _upstream(NOTHING.union(*members)), is_optional=True)
            self._note_escape(target, values)
        elif isinstance(target, ast.Subscript):
            container, key = self.visit(target.value), self.visit(target.slice)
            if _MODULES in container:
                self._modules(target, "inject", key)
            self._note(target, "patch", _upstream(container))
        else:
            for element in getattr(target, "elts", ()):
                self._store(element, NOTHING)

    def _bind(self, name: str, values: Values) -> None:
        names = self.globals if name in self._declared_global else self._scope.maps[0]
        # Added to, not replaced: `except ImportError: X = None` must not hide what X was.
        names[name] = frozenset(sorted(names.get(name, NOTHING) | values, key=_upstream_first)[:40])

    def _note(
        self,
        node: ast.stmt | ast.expr | ast.alias,
        kind: UseKind,
        refs: Iterable[Ref],
        is_optional: bool = False,
    ) -> None:
        self.uses += [Use(node.lineno, kind, r, is_optional) for r in refs if is_mlx_lm(r.dotted)]

    def _note_escape(self, node: ast.stmt | ast.expr, values: Values) -> None:
        for module in (ref for ref in _upstream(values) if ref.is_module):
            self.unresolved.append(
                (node.lineno, f"{module.dotted} is handed on, and may be used out of sight")
            )

    def _visit_all(self, nodes: Iterable[ast.AST]) -> Values:
        return NOTHING.union(*(self.visit(node) or NOTHING for node in nodes))


def _refs(values: Values) -> list[Ref]:
    return [each for each in values if isinstance(each, Ref)]


def _upstream(values: Values) -> list[Ref]:
    return [ref for ref in _refs(values) if is_mlx_lm(ref.dotted)]


def _upstream_first(value: Ref | str) -> tuple[bool, str]:
    return not (isinstance(value, Ref) and is_mlx_lm(value.dotted)), str(value)


def _texts(values: Values) -> list[str]:
    return sorted(each for each in values if isinstance(each, str))


def _written(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_written(node.value)}.{node.attr}"
    return getattr(node, "id", "")


def _is_class_name(ref: Ref) -> bool:
    return ref.dotted.rpartition(".")[2].lstrip("_")[:1].isupper()
