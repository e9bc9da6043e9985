"""A project's own files, apart from its tests: their functions, and who calls them."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from stopgap_harness.limits import PastLimit
from stopgap_harness.system.python_files import Function, parse, python_files, read
from stopgap_harness.wire.sources import is_test_file

_NOT_THE_PRODUCT = {"test", "tests", "build", "dist"}


@dataclass(frozen=True, eq=False)
class Source:
    file: Path
    module: str
    content: bytes
    modules: Mapping[str, "Source"] = field(repr=False)  # All of the project's, by name.

    @cached_property
    def tree(self) -> ast.Module:
        try:
            return parse(self.content)
        except (MemoryError, RecursionError, SyntaxError, ValueError):
            return ast.Module([], [])  # The audit's reader names it.

    @cached_property
    def imported(self) -> dict[str, str]:
        """The dotted name that each imported name stands for."""
        return {name: dotted for node, _ in self.statements for name, dotted in self.bound_by(node)}

    @cached_property
    def imports_named(self) -> dict[str, list[str]]:
        """Those dotted names, by their last part."""
        found = defaultdict(list)
        for dotted in self.imported.values():
            found[dotted.rpartition(".")[2]].append(dotted)
        return found

    @cached_property
    def statements(self) -> list[tuple[ast.stmt, Function | None]]:
        """Each with the outermost function that it is in."""
        return [*_statements(self.tree, None)]

    @cached_property
    def functions(self) -> dict[str, Function]:
        """Those that can be imported from it."""
        return {node.name: node for node in self.tree.body if isinstance(node, Function)}

    @cached_property
    def callers(self) -> dict[str, set[Function]]:
        """By name, those of its `functions` that call it."""
        found = defaultdict(set)
        for function in self.functions.values():
            for call in (node for node in ast.walk(function) if isinstance(node, ast.Call)):
                found[getattr(call.func, "id", "")].add(function)
        return found

    @cached_property
    def mentions(self) -> dict[str, list[ast.expr]]:
        """By a function's own name, its calls and the places that hand it on."""
        listed = self._in_all
        found: dict[str, list[ast.expr]] = defaultdict(list)
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Constant) and node not in listed:
                # A table of installers may name it in a string.
                found[re.split("[.:]", str(node.value))[-1]].append(node)
            elif isinstance(node, ast.expr):
                name = last_name(node.func if isinstance(node, ast.Call) else node)
                for each in {name, self.imported.get(name, name).rpartition(".")[2]} - {""}:
                    found[each].append(node)
        return found

    @property
    def exported(self) -> set[object]:
        if b"__all__" not in self.content:
            return set()
        return {node.value for node in self._in_all if isinstance(node, ast.Constant)}

    @cached_property
    def _in_all(self) -> set[ast.AST]:
        exports = (
            n for n in self.tree.body if "__all__" in map(last_name, getattr(n, "targets", ()))
        )
        return {node for each in exports for node in ast.walk(each)}

    @cached_property
    def self_checks(self) -> set[ast.AST]:
        """What runs only if the module is started as a script."""
        tests = (each for each in self.tree.body if isinstance(each, ast.If))
        return {n for each in tests if "__main__" in ast.unparse(each.test) for n in ast.walk(each)}

    @cached_property
    def definitions(self) -> dict[str, list[Function | ast.ClassDef]]:
        """Its functions and classes by name, at any depth, but for methods."""
        nodes = [node for node, _ in self.statements if isinstance(node, Function | ast.ClassDef)]
        methods = {m for node in nodes if isinstance(node, ast.ClassDef) for m in node.body}
        found: dict[str, list[Function | ast.ClassDef]] = {}
        for node in (each for each in nodes if each not in methods):
            found.setdefault(node.name, []).append(node)
        return found

    def definitions_named_in(
        self, part: ast.AST, function: Function | None
    ) -> Iterator[Function | ast.ClassDef]:
        """Those within the function that `part` is in, if it has one of that name."""
        for node in (each for each in ast.walk(part) if isinstance(each, ast.Name)):
            found = self.definitions.get(node.id, [])
            yield from [e for e in found if function and e in ast.walk(function)] or found[:1]

    def bound_by(self, node: ast.stmt) -> Iterator[tuple[str, str]]:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield alias.asname or top, alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            inside = self.module.split(".") + ["__init__"] * (self.file.stem == "__init__")
            home = [*(inside[: -node.level] if node.level else ()), *filter(None, [node.module])]
            yield from ((a.asname or a.name, ".".join([*home, a.name])) for a in node.names)


def read_sources(root: Path, pythonpath: Sequence[Path], unread: list[str]) -> list[Source]:
    folders = sorted({*pythonpath, root}, key=lambda folder: -len(folder.parts))
    files = {file: None for folder in folders for file in python_files(folder, [])}
    sources, modules = [], dict[str, Source]()
    for file in files:
        inner = next(file.relative_to(f) for f in folders if file.is_relative_to(f))
        if is_test_file(file) or inner.parts[0] in _NOT_THE_PRODUCT or "tests" in inner.parts:
            continue
        module = ".".join(inner.with_suffix("").parts).removesuffix(".__init__")
        try:
            sources.append(Source(file, module, read(file), modules))
        except (OSError, PastLimit, ValueError) as error:
            unread.append(f"{inner}: {error}")
    modules |= {each.module: each for each in reversed(sources)}
    return sources


class Uses:
    """Finds who uses a function, and parses only the files that have its name."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._with_word: defaultdict[str, set[Source]] = defaultdict(set)
        for source in sources:
            for word in set(re.findall(r"\w+", source.content.decode(errors="replace"))):
                self._with_word[word].add(source)
        self._importing = cache(self._by_import)

    def of(self, name: str, home: Source) -> Iterator[tuple[Source, ast.expr]]:
        package, _, stem = home.module.rpartition(".")
        naming = self._with_word[name]
        passed_on = self._importing(name).get(f"{package}.{name}", set())
        users = {home} | (naming & self._with_word[stem]) | passed_on
        for source in sorted(users, key=lambda each: each.module):
            yield from ((source, node) for node in source.mentions.get(name, ()))

    def _by_import(self, word: str) -> dict[str, set[Source]]:
        """The files that have this word, by each dotted name that ends in it and is imported."""
        found = defaultdict(set)
        for source in self._with_word[word]:
            for dotted in source.imports_named.get(word, ()):
                found[dotted].add(source)
        return found


class Store(NamedTuple):
    owner: ast.expr
    attribute: str
    value: ast.expr


def stores_of(statement: ast.AST) -> Iterator[Store]:
    match statement:
        case ast.Assign(targets, value):
            yield from (Store(t.value, t.attr, value) for t in targets if type(t) is ast.Attribute)
        case ast.AnnAssign(ast.Attribute(owner, name), _, ast.expr() as value):
            yield Store(owner, name, value)
        case ast.Expr(ast.Call(ast.Name("setattr"), [owner, ast.Constant(str(name)), value])):
            yield Store(owner, name, value)


@lru_cache(maxsize=8)
def origins_in(function: Function) -> dict[str, list[ast.arg | ast.expr]]:
    """What each local name is taken from."""
    origins: dict[str, list[ast.arg | ast.expr]] = {}
    for node in ast.walk(function):
        match node:
            case ast.arg(name):
                origins.setdefault(name, []).append(node)
            case ast.Assign([target], value) | ast.For(target, value):
                for each in getattr(target, "elts", [target]):
                    if isinstance(each, ast.Name):
                        origins.setdefault(each.id, []).append(value)
    return origins


def last_name(node: ast.AST | None) -> str:
    """Of `a`, `x.a` or `getattr(x, "a")`."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name):
            return name
        case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(text)), *_]):
            return text
    return ""


def _statements(
    parent: ast.AST, outermost: Function | None
) -> Iterator[tuple[ast.stmt, Function | None]]:
    for block in ("body", "handlers", "cases", "orelse", "finalbody"):
        for node in getattr(parent, block, ()):
            if isinstance(node, ast.stmt):
                yield node, outermost
            inner = outermost or (node if isinstance(node, Function) else None)
            yield from _statements(node, inner)
