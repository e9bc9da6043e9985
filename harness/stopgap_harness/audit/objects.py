"""Uses of changed members on objects whose type the source does not show, matched by name."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from stopgap_harness.audit.api import Api, Symbol
from stopgap_harness.audit.changes import change_between
from stopgap_harness.audit.expressions import arguments_of, written
from stopgap_harness.audit.reader import Reader
from stopgap_harness.audit.severity import is_plain_method, is_property, is_reshaped, stops_fitting
from stopgap_harness.audit.values import Ref, Use, UseKind

_TAKE_APART = {"len", "list", "tuple", "zip", "enumerate", "map", "sum"}


class Objects:
    """The classes whose objects a project handles: all of each module that it uses."""

    def __init__(self, readers: Iterable[Reader], old: Api, new: Api) -> None:
        self._old, self._new = old, new
        self._find = cache(lambda ref: old.find(ref.dotted, ref.is_module))
        modules = {symbol.module for reader in readers for symbol in self._named_by(reader)}
        self._classes = {
            dotted: symbol for module in sorted(modules) for dotted, symbol in old.classes(module)
        }
        # By a member's name, the classes in which it has changed.
        self.changed: defaultdict[str, list[str]] = defaultdict(list)
        self._remaining: set[str] = set()
        for dotted, cls in sorted(self._classes.items(), key=lambda each: len(each[0])):
            if now := new.find(dotted):
                self._remaining |= new.members(now)
            for name in old.members(cls):
                if not name.startswith("__") and self._has_changed(f"{dotted}.{name}"):
                    self.changed[name].append(dotted)

    def telling_names(self) -> list[str]:
        """Those that are worth looking for in a file that does not name mlx-lm."""
        return [
            name
            for name, classes in self.changed.items()
            if self._is_distinctive(name) or any(self._is_refitted(f"{c}.{name}") for c in classes)
        ]

    def uses_in(self, reader: Reader, is_test: bool) -> Iterator[Use]:
        accesses = [each for each in reader.found.accesses if each.name in self.changed]
        if not accesses:
            return
        parents = {n: up for up in ast.walk(reader.tree) for n in ast.iter_child_nodes(up)}
        named = self._named_by(reader)
        modules = {symbol.module for symbol in named}
        # A file that has its own copy of a class handles objects of that.
        classes = (each for each in parents if isinstance(each, ast.ClassDef))
        copied = {each.name for each in classes if not each.bases}
        for node, name, owners in dict.fromkeys(accesses):
            theirs = [each for each in self.changed[name] if each.rpartition(".")[2] not in copied]
            likeliest = sorted(theirs, key=lambda each: self._classes[each] not in named)
            for dotted in owners or likeliest:
                cls = self._classes.get(dotted)
                ref = Ref(dotted, is_instance=True).child(name)
                use = _in_context(Use(node.lineno, "attribute", ref, True), node, parents[node])
                is_read = isinstance(getattr(node, "ctx", None), ast.Load)
                is_taken = use.arguments or (use.unpacked and is_read)
                is_near = bool(cls and cls.module in modules)
                # Architectures share their names with all others, and tests are full of stand-ins.
                if not owners and not is_near and (is_test or _is_architecture(dotted)):
                    continue
                if not owners and is_test and self._new.find(ref.dotted) and not is_taken:
                    continue
                result = parents[node] if use.arguments else node
                assert isinstance(result, ast.expr)
                is_named = cls in named or bool(owners and use.arguments)
                if self._matters(use, _handling(result, parents), is_named, is_near):
                    is_method = use.kind == "patch" and is_plain_method(self._old.find(ref.dotted))
                    kind: UseKind = "patch" if is_method else "attribute"
                    yield replace(use, kind=kind, is_relied_on=True, is_guessed=not owners)
                    break

    def _matters(self, use: Use, handling: str, is_named: bool, is_near: bool) -> bool:
        """The commoner a name, the more the file must show that it has such an object."""
        name = use.ref.dotted.rpartition(".")[2]
        was, now = self._old.find(use.ref.dotted), self._new.find(use.ref.dotted)
        if was is None:
            return False
        if now is None:
            return self._is_distinctive(name) or (is_named and name not in self._remaining)
        if use.arguments:
            is_telling = is_named or "_" in name or use.arguments.keywords
            is_relied_on = is_named and handling in ("taken apart", "kept")
            if is_relied_on and is_reshaped(use.ref.dotted, self._old, self._new):
                return True
            return bool(is_telling and stops_fitting(use, self._old, self._new))
        if use.unpacked:
            return stops_fitting(use, self._old, self._new) is not None
        if is_property(was):
            is_relied_on = handling == "taken apart" or (handling == "kept" and is_near)
            return is_relied_on and is_reshaped(use.ref.dotted, self._old, self._new)
        return use.kind == "patch" and is_near and "_" in name and is_plain_method(was)

    def _is_distinctive(self, name: str) -> bool:
        """Gone from every class, and unlike a word that any library may use."""
        return "_" in name and name not in self._remaining

    def _is_refitted(self, dotted: str) -> bool:
        was, now = self._old.find(dotted), self._new.find(dotted)
        if not (was and now):
            return False
        is_signature = change_between(self._old, was, self._new, now) == "signature"
        return is_signature or is_reshaped(dotted, self._old, self._new)

    def _has_changed(self, dotted: str) -> bool:
        was, now = self._old.find(dotted), self._new.find(dotted)
        if not (was and now):
            return bool(was)
        change = change_between(self._old, was, self._new, now)
        return bool(change or is_reshaped(dotted, self._old, self._new))

    def _named_by(self, reader: Reader) -> set[Symbol]:
        return {symbol for use in reader.found.uses if (symbol := self._find(use.ref))}


def _is_architecture(dotted: str) -> bool:
    return dotted.startswith("mlx_lm.models.") and not dotted.startswith("mlx_lm.models.cache.")


def _in_context(use: Use, node: ast.expr, parent: ast.AST) -> Use:
    match parent:
        case ast.Call(func=called) if called is node:
            return replace(use, arguments=arguments_of(parent))
        case ast.Assign([ast.Tuple(parts)], _) | ast.Assign(_, ast.Tuple(parts)):
            if not any(isinstance(part, ast.Starred) for part in parts):
                return replace(use, unpacked=len(parts))
        case ast.Assign(targets) if node in targets:
            return replace(use, kind="patch")
    return use


def _handling(node: ast.expr, parents: dict[ast.AST, ast.AST]) -> str:
    """What is done with a value: only some of that depends on its parts."""
    if isinstance(node, ast.Call) and written(node.func) == "hasattr":
        return "looked at"
    match parent := parents[node]:
        case ast.For() | ast.comprehension() | ast.Starred() | ast.Assign([ast.Tuple()]):
            return "taken apart"
        case ast.Assign([ast.Name(name)]) if _is_read_by_position(name, parents[parent]):
            return "taken apart"
        case ast.Subscript(slice=ast.Constant(str())):
            return "looked at"  # A dictionary, then.
        case ast.Subscript(value=value) if value is node:
            return "taken apart"
        case ast.Call(ast.Name(name)) if name in _TAKE_APART:
            return "taken apart"
        case ast.Attribute() | ast.Compare() | ast.Expr():
            return "looked at"
        case ast.List() | ast.ListComp() | ast.GeneratorExp() | ast.IfExp():
            is_evaluated = _handling(parent, parents) == "evaluated"
            return "evaluated" if is_evaluated else "kept"
        case ast.Call(func=called) if written(called).endswith("eval"):
            return "evaluated"  # mx.eval takes any tree.
    return "kept"


def _is_read_by_position(name: str, block: ast.AST) -> bool:
    """As in `state[0]` or `keys, values = state`."""
    for node in ast.walk(block):
        match node:
            case ast.Subscript(ast.Name(read), ast.Constant(int())) | ast.Assign(
                [ast.Tuple()], ast.Name(read)
            ) if read == name:
                return True
    return False
