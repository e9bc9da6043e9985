"""Looks names up in one copy of mlx-lm's source, parsing only the modules that it needs."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import resolve_name
from pathlib import Path

from stopgap_harness.errors import NoAnswer
from stopgap_harness.system.python_files import Function, parse

_IMMUTABLE = ast.Constant | ast.Tuple


@dataclass(frozen=True)
class Symbol:
    """A module if `node` is None, and otherwise what that statement of the module defines."""

    module: str
    node: ast.AST | None = None
    # For what mlx-lm takes from another package: its dotted name there.
    foreign: str | None = None

    @property
    def is_opaque(self) -> bool:
        """Whether its attributes cannot be read from the source."""
        return not (self.node is None or isinstance(self.node, ast.ClassDef))

    @property
    def is_mutable(self) -> bool:
        """Whether it may be a table that a call such as `.update()` changes."""
        is_variable = isinstance(self.node, ast.Assign | ast.AnnAssign)
        return is_variable and not isinstance(getattr(self.node, "value", None), _IMMUTABLE)


@dataclass
class Api:
    root: Path
    _names: dict[object, dict[str, ast.AST]] = field(default_factory=dict)
    _files: dict[str, Path | None] = field(default_factory=dict)

    def find(self, dotted: str, is_module: bool = False) -> Symbol | None:
        """Follows re-exports and base classes. Stops early at what is opaque."""
        if is_module:
            return Symbol(dotted) if self.file(dotted) else None
        _, *names = dotted.split(".")
        found: Symbol | None = Symbol("mlx_lm")
        for at, name in enumerate(names, start=1):
            if found is None or found.is_opaque:
                break
            # `mlx_lm.generate` is a function, but `mlx_lm.generate.X` can only mean the module.
            inner = f"{found.module}.{name}"
            goes_on = found.node is None and at < len(names) and self.file(inner)
            found = Symbol(inner) if goes_on else self.member(found, name)
        return found

    def member(self, owner: Symbol, name: str, depth: int = 0) -> Symbol | None:
        if depth > 20:  # Imports that go round in a circle.
            return None
        if isinstance(owner.node, ast.ClassDef):
            members = (self._names_in(each).get(name) for each in self.ancestry(owner))
            pairs = zip(self.ancestry(owner), members, strict=True)
            return next((Symbol(each.module, node) for each, node in pairs if node), None)
        names, inner = self._names_in(owner), f"{owner.module}.{name}"
        node = names.get(name)
        if isinstance(node, ast.Import | ast.ImportFrom):
            return self._imported(owner.module, node, name, depth)
        if node is not None:
            return Symbol(owner.module, node)
        if self.file(inner):
            return Symbol(inner)
        stars = [node for key, node in names.items() if key.startswith("*")]
        found = (self._imported(owner.module, node, name, depth) for node in stars)
        return next((each for each in found if each and not each.foreign), None)

    def ancestry(self, cls: Symbol, depth: int = 0) -> list[Symbol]:
        """The class and those of its bases that are mlx-lm's."""
        lineage = [cls]
        for base in getattr(cls.node, "bases", ()) if depth < 20 else ():
            found = self.find(f"{cls.module}.{ast.unparse(base)}")
            if found and isinstance(found.node, ast.ClassDef) and found != cls:
                lineage += self.ancestry(found, depth + 1)
        return lineage

    def called_from(self, caller: Symbol, called: ast.expr) -> Symbol | None:
        """What `name(...)` or `self.name(...)` stands for within a function."""
        match called:
            case ast.Name(name):
                return self.member(Symbol(caller.module), name)
            case ast.Attribute(ast.Name("self"), name):
                classes = (cls for _, cls in self.classes(caller.module))
                owners = (cls for cls in classes if caller.node in getattr(cls.node, "body", ()))
                return next((self.member(cls, name) for cls in owners), None)
        return None

    def members(self, cls: Symbol) -> set[str]:
        return {name for each in self.ancestry(cls) for name in self._names_in(each)}

    def classes(self, module: str) -> Iterator[tuple[str, Symbol]]:
        """Those that a module defines or takes from another of mlx-lm's, and those within them."""
        for name in self._names_in(Symbol(module)):
            found = self.member(Symbol(module), name)
            if found and isinstance(found.node, ast.ClassDef):
                dotted = f"{found.module}.{found.node.name}"
                yield dotted, found
                for inner in found.node.body:
                    if isinstance(inner, ast.ClassDef):
                        yield f"{dotted}.{inner.name}", Symbol(found.module, inner)

    def public_names(self, module: str) -> list[str]:
        names = self._names_in(Symbol(module)) if self.file(module) else {}
        return [name for name in names if not name.startswith(("_", "*"))]

    def source(self, symbol: Symbol | None) -> list[str]:
        if symbol is None or (file := self.file(symbol.module)) is None or file.is_dir():
            return []
        lines = file.read_text(errors="replace").splitlines()
        if not isinstance(symbol.node, ast.stmt):
            return lines
        first = min(
            each.lineno for each in [symbol.node, *getattr(symbol.node, "decorator_list", ())]
        )
        return lines[first - 1 : symbol.node.end_lineno]

    def file(self, module: str) -> Path | None:
        if module not in self._files:
            self._files[module] = self._locate(module)
        return self._files[module]

    def _locate(self, module: str) -> Path | None:
        path = self.root.joinpath(*module.split("."))
        places = [path / "__init__.py", path.with_name(f"{path.name}.py"), path]
        # By exact name: macOS would find generate.py for `Generate`.
        return next((p for p in places if p.exists() and _is_spelled_so(path)), None)

    def _imported(self, module: str, node: ast.AST, name: str, depth: int) -> Symbol | None:
        assert isinstance(node, ast.Import | ast.ImportFrom)
        real = next(
            (a.name for a in node.names if (a.asname or a.name.split(".")[0]) == name), name
        )
        if isinstance(node, ast.Import):
            return Symbol(real) if is_mlx_lm(real) else Symbol(module, node, real)
        is_package = (file := self.file(module)) is not None and file.stem == "__init__"
        package = module if is_package else module.rpartition(".")[0]
        home = resolve_name("." * node.level + (node.module or ""), package)
        if not is_mlx_lm(home):
            return Symbol(module, node, f"{home}.{real}")
        if home == module:
            return self.find(f"{home}.{real}", is_module=True)
        return self.member(Symbol(home), real, depth + 1)

    def _names_in(self, owner: Symbol) -> dict[str, ast.AST]:
        key = owner.node or owner.module
        if key not in self._names:
            names = dict(_definitions(self._body(owner)))
            if owner.node:
                names = dict(_instance_attributes(owner.node)) | names
            self._names[key] = names
        return self._names[key]

    def _body(self, owner: Symbol) -> list[ast.stmt]:
        if isinstance(owner.node, ast.ClassDef):
            return owner.node.body
        if (file := self.file(owner.module)) is None or file.is_dir():
            return []
        try:
            return parse(file.read_bytes()).body
        except SyntaxError as error:
            raise NoAnswer(f"the target's {owner.module} cannot be parsed: {error}") from error


def is_mlx_lm(dotted: str) -> bool:
    return dotted.partition(".")[0] == "mlx_lm"


def _is_spelled_so(path: Path) -> bool:
    return any(each.stem == path.name for each in path.parent.iterdir())


def _definitions(body: list[ast.stmt]) -> Iterator[tuple[str, ast.AST]]:
    for statement in body:
        if isinstance(statement, Function | ast.ClassDef):
            # A property is named by its getter.
            if not any(ast.unparse(each).endswith(".setter") for each in statement.decorator_list):
                yield statement.name, statement
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                name = alias.asname or alias.name.split(".")[0]
                yield f"*{statement.lineno}" if name == "*" else name, statement
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            stored = [
                n for n in ast.walk(statement) if isinstance(getattr(n, "ctx", None), ast.Store)
            ]
            yield from ((each.id, statement) for each in stored if isinstance(each, ast.Name))
        elif isinstance(statement, ast.If | ast.Try | ast.With):
            fallbacks = [
                each for handler in getattr(statement, "handlers", ()) for each in handler.body
            ]
            yield from _definitions(
                [*fallbacks, *getattr(statement, "orelse", ()), *statement.body]
            )


def _instance_attributes(cls: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    for node in ast.walk(cls):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                yield node.attr, node
