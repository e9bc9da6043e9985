"""A project's own files, apart from its tests: their functions, and who calls them."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from stopgap_harness.audit.api import Function
from stopgap_harness.limits import PastLimit
from stopgap_harness.system.python_files import parse, python_files, read
from stopgap_harness.wire.sources import is_test_file

_NOT_THE_PRODUCT = {"test", "tests", "build", "dist"}


@dataclass(frozen=True, eq=False)
class Source:
    file: Path
    module: str
    content: bytes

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
    def statements(self) -> list[tuple[ast.stmt, Function | None]]:
        """Each with the outermost function that it is in."""
        return [*_statements(self.tree, None)]

    @cached_property
    def functions(self) -> dict[str, Function]:
        """Those that can be imported from it."""
        return {node.name: node for node in self.tree.body if isinstance(node, Function)}

    @cached_property
    def called_by(self) -> dict[str, set[str]]:
        """The names that each of its `functions` calls."""
        return {
            name: {getattr(n.func, "id", "") for n in ast.walk(each) if isinstance(n, ast.Call)}
            for name, each in self.functions.items()
        }

    @cached_property
    def definitions(self) -> dict[str, list[Function | ast.ClassDef]]:
        """Its functions and classes by name, at any depth, but for methods."""
        nodes = [node for node, _ in self.statements if isinstance(node, Function | ast.ClassDef)]
        methods = {m for node in nodes if isinstance(node, ast.ClassDef) for m in node.body}
        found: dict[str, list[Function | ast.ClassDef]] = {}
        for node in (each for each in nodes if each not in methods):
            found.setdefault(node.name, []).append(node)
        return found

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
    sources = []
    for file in files:
        inner = next(file.relative_to(f) for f in folders if file.is_relative_to(f))
        if is_test_file(file) or inner.parts[0] in _NOT_THE_PRODUCT or "tests" in inner.parts:
            continue
        module = ".".join(inner.with_suffix("").parts).removesuffix(".__init__")
        try:
            sources.append(Source(file, module, read(file)))
        except (OSError, PastLimit, ValueError) as error:
            unread.append(f"{inner}: {error}")
    return sources


def uses_of(name: str, home: Source, sources: Sequence[Source]) -> list[ast.expr]:
    """The calls of one of `home`'s functions, and the places that hand it on."""
    stem, package = home.module.rpartition(".")[2], home.module.rpartition(".")[0]
    uses: list[ast.expr] = []
    for source in (each for each in sources if name.encode() in each.content):
        is_passed_on = any(each == f"{package}.{name}" for each in source.imported.values())
        if not (source is home or stem.encode() in source.content or is_passed_on):
            continue
        aliases = {k for k, dotted in source.imported.items() if dotted.endswith(f".{name}")}
        exports = [
            n for n in source.tree.body if "__all__" in map(last_name, getattr(n, "targets", ()))
        ]
        listed = {node for each in exports for node in ast.walk(each)}
        for node in ast.walk(source.tree):
            if isinstance(node, ast.Constant) and node not in listed:
                # A table of installers may name it in a string.
                uses += [node] * (re.split("[.:]", str(node.value))[-1] == name)
            named = node.func if isinstance(node, ast.Call) else node
            if isinstance(node, ast.expr) and last_name(named) in {name, *aliases}:
                uses.append(node)
    return uses


def last_name(node: ast.AST | None) -> str:
    """Of `a`, `x.a` or `getattr(x, "a")`."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name):
            return name
        case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(text)), *_]):
            return text
    return ""


def imported_later(modules: Collection[str], sources: Sequence[Source]) -> list[str]:
    """The dotted names that these modules import anywhere, in their functions too."""
    return [name for each in sources if each.module in modules for name in each.imported.values()]


def imported_packages(modules: Collection[str], sources: Sequence[Source]) -> set[str]:
    """The packages from elsewhere that an import of these modules imports."""
    by_module = {each.module: each for each in sources}
    waiting, seen = [*modules], set()
    while waiting:
        if (name := waiting.pop()) in seen or not name:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        if source := by_module.get(name):
            waiting += [dotted for node in source.tree.body for _, dotted in source.bound_by(node)]
    own = {each.partition(".")[0] for each in by_module}
    return {name for name in seen if "." not in name} - own


def _statements(
    parent: ast.AST, outermost: Function | None
) -> Iterator[tuple[ast.stmt, Function | None]]:
    for block in ("body", "handlers", "cases", "orelse", "finalbody"):
        for node in getattr(parent, block, ()):
            if isinstance(node, ast.stmt):
                yield node, outermost
            inner = outermost or (node if isinstance(node, Function) else None)
            yield from _statements(node, inner)
