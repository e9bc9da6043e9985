"""Reads one file, following what its names stand for, and notes each use of mlx-lm."""

import ast
import re
from collections import ChainMap
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import resolve_name

from stopgap_harness.audit.expressions import MODULES, SELF, Expressions, Scope
from stopgap_harness.audit.ledger import Ledger
from stopgap_harness.audit.values import (
    NOTHING,
    Ref,
    Values,
    outermost,
    unpacked_at,
    upstream_first,
    upstream_in,
)
from stopgap_harness.system.python_files import Function

_CAUGHT = re.compile(r"\b(Import|ModuleNotFound|Attribute|Type)Error\b|\b(Base)?Exception\b")


class Reader(Expressions):
    def __init__(
        self,
        package: str,
        exported: Callable[[str], Values],
        public_names: Callable[[str], Iterable[str]],
    ) -> None:
        super().__init__(exported)
        self._package, self._public_names = package, public_names
        self._declared_global: set[str] = set()
        self._waiting: list[tuple[Function | ast.Lambda, Scope, Values]] = []
        self._reading = ""
        self.tree = ast.Module([], [])

    def read(self, module: ast.Module) -> None:
        """Repeats while a pass finds more of mlx-lm flowing through the file's own functions."""
        self.tree = module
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
        bound: dict[str, Values] = {
            "super": frozenset(Ref(r.dotted, is_instance=True) for r in upstream_in(selves))
        }
        every = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
        for each in every:
            keys = [(self._reading, key) for key in (each.arg, places.get(each.arg, each.arg))]
            flows = (self._flows.get(key, NOTHING) for key in keys)
            given = self._annotated(each.annotation).union(*flows)
            bound[each.arg] = selves | given if each.arg in ("self", "cls") else given
        return bound | {each.arg: NOTHING for each in (arguments.vararg, arguments.kwarg) if each}

    def visit_FunctionDef(self, node: Function, selves: Values = NOTHING) -> None:
        self._visit_all([*node.decorator_list, *node.args.defaults])
        self._bind(node.name, NOTHING)
        self._functions.add(node.name)
        self._flow(node.name, None, self._annotated(node.returns))
        self._waiting.append((node, self._scope, selves))

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> None:
        self.visit_FunctionDef(node)

    def visit_Lambda(self, node: ast.Lambda) -> Values:
        self._waiting.append((node, self._scope, NOTHING))
        return NOTHING

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        bases = upstream_in(self._visit_all(node.bases))
        self.found.note(node, "subclass", bases)
        own = {getattr(each, "name", "") for each in node.body}
        selves: Values = frozenset(
            Ref(base.dotted, is_instance=True, hidden=base.hidden | own) for base in bases
        )
        enclosing, self._scope = self._scope, self._scope.new_child()
        for statement in node.body:
            if isinstance(statement, Function):
                overridden = [base.child(statement.name) for base in bases]
                self.found.note(statement, "subclass", overridden, is_optional=True)
                self._visit_all(statement.decorator_list)
                self._waiting.append((statement, enclosing, selves | {Ref(SELF + node.name)}))
            else:
                self.visit(statement)
                if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
                    kinds = self._annotated(statement.annotation)
                    self._flow(SELF + node.name, statement.target.id, kinds)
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
                    self._note_packing(target, node.value)

    def _note_packing(self, target: ast.expr, value: ast.expr) -> None:
        match target, value:
            case ast.Tuple(parts), ast.Attribute() | ast.Call():
                if not any(isinstance(part, ast.Starred) for part in parts):
                    refs = self._owners(value.func if isinstance(value, ast.Call) else value)
                    self.found.note(value, "attribute", refs, unpacked=len(parts))
            case ast.Attribute(), ast.Tuple(parts):
                self.found.note(target, "attribute", self._owners(target), unpacked=len(parts))
            case ast.Attribute(), ast.Name():
                self._becomes_method(value, frozenset(self._owners(target.value)))

    def visit_If(self, node: ast.If) -> None:
        with self._guarded_by([node.test]):
            self.visit(node.test)
            names = self._scope.maps[0]
            match node.test:
                case ast.Call(ast.Name("isinstance"), [ast.Name(name), kinds]) if (
                    narrowed := self._annotated(kinds)
                ):
                    before, names[name] = self._scope.get(name, NOTHING), narrowed
                    self._visit_all(node.body)
                    names[name] = before | (names[name] - narrowed)
                case _:
                    self._visit_all(node.body)
            self._visit_all(node.orelse)

    def visit_Try(self, node: ast.Try) -> None:
        is_caught = any(not h.type or _CAUGHT.search(ast.unparse(h.type)) for h in node.handlers)
        with self._guarded_by([], anyway=is_caught and _is_a_fallback(node)):
            self._visit_all(node.body)
        for handler in node.handlers:  # What it imports is meant for some other release.
            with self._guarded_by([], anyway="Import" in ast.unparse(handler.type or handler)):
                self.visit(handler)
        self._visit_all([*node.orelse, *node.finalbody])

    def visit_AnnAssign(self, node: ast.AnnAssign | ast.AugAssign | ast.NamedExpr) -> Values:
        values: Values = self.visit(node.value) if node.value else NOTHING
        values |= self._annotated(getattr(node, "annotation", None))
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
        self._store(node.target, unpacked_at(None, self.visit(node.iter)))
        self._visit_all([*node.body, *node.orelse])

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> Values:
        enclosing, self._scope = self._scope, self._scope.new_child()
        for each in node.generators:
            self._store(each.target, unpacked_at(None, self.visit(each.iter) or NOTHING))
            self._visit_all(each.ifs)
        self.visit(node.elt)
        self._scope = enclosing
        return NOTHING

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> Values:
        return self.visit_ListComp(node)

    def visit_Return(self, node: ast.Return) -> None:
        values = self.visit(node.value) if node.value else NOTHING
        self._flow(
            self._reading, None, frozenset(r for r in upstream_in(values) if not r.via_instance)
        )
        self.found.note_escape(node, values)

    def _store(self, target: ast.expr, values: Values) -> None:
        if isinstance(target, ast.Name):
            self._bind(target.id, values)
        elif isinstance(target, ast.Attribute):
            owners = self._owners_of(target)
            for owner in (each for each in owners if each.dotted.startswith(SELF)):
                kept = frozenset(ref for ref in upstream_in(values) if ref.is_instance)
                self._flow(owner.dotted, target.attr, kept)
            members = [
                self._member(o, target.attr) for o in owners if not o.dotted.startswith(SELF)
            ]
            self.found.note(target, "patch", upstream_in(NOTHING.union(*members)), is_optional=True)
            self.found.note_escape(target, values)
        elif isinstance(target, ast.Subscript):
            container, key = outermost(self.visit(target.value)), self.visit(target.slice)
            if MODULES in container:
                self.found.note_modules(target, "inject", key)
            tables = [ref for ref in upstream_in(container) if not ref.is_instance]
            self.found.note(target, "patch", tables)
        else:
            elements = getattr(target, "elts", ())
            is_open = any(isinstance(each, ast.Starred) for each in elements)
            for at, element in enumerate(elements):
                self._store(element, unpacked_at(None if is_open else at, values))

    def _bind(self, name: str, values: Values) -> None:
        names = self.globals if name in self._declared_global else self._scope.maps[0]
        # Added to, not replaced: `except ImportError: X = None` must not hide what X was.
        names[name] = frozenset(sorted(names.get(name, NOTHING) | values, key=upstream_first)[:40])


def _is_a_fallback(node: ast.Try) -> bool:
    """Unlike a handler that raises again, or one around a whole step of the program."""
    raises = any(isinstance(each.body[-1], ast.Raise) for each in node.handlers)
    is_broad = all("Exception" in ast.unparse(each.type or each) for each in node.handlers)
    return not raises and not (is_broad and len(node.body) > 5)
