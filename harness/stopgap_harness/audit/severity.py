"""Whether a use of something that has changed will raise, needs a look, or can stay."""

import ast
from collections.abc import Iterator
from typing import Literal

from stopgap_harness.audit.api import Api, Symbol
from stopgap_harness.audit.changes import Change
from stopgap_harness.audit.nesting import renested
from stopgap_harness.audit.values import Arguments, Use
from stopgap_harness.system.python_files import Function

Severity = Literal["breaks", "review", "compatible"]

_DEEPEST = 3  # How many calls are followed, where one function passes on to another.


def severity_of(use: Use, change: Change, old: Api, new: Api) -> tuple[Severity, str | None]:
    """With the reason, where the change alone does not give it."""
    raises: Severity = "review" if use.is_optional or use.is_guarded else "breaks"
    if change in ("removed", "absent"):
        return "review" if use.kind in ("patch", "inject") else raises, None
    if why := stops_fitting(use, old, new):
        return raises, why
    was, now = old.find(use.ref.dotted), new.find(use.ref.dotted)
    if use.kind == "attribute" and was and now and is_reshaped(use.ref.dotted, old, new):
        is_unsure = use.unpacked not in _lengths_returned(new, now)
        if is_unsure if use.unpacked else use.is_relied_on:
            return "review", f"it returned {_shape(old, was)}, and now returns {_shape(new, now)}"
    if was and now and use.arguments:
        (before, bound), (after, _) = _called(old, was, use), _called(new, now, use)
        if why := renested(before.node, after.node, use.arguments, bound):
            return "review", why
    return "review" if use.kind in ("patch", "inject", "subclass") else "compatible", None


def stops_fitting(use: Use, old: Api, new: Api) -> str | None:
    """Why a call or an unpacking that fits the old code does not fit the new."""
    if not (use.arguments or use.unpacked):
        return None
    was, now = old.find(use.ref.dotted), new.find(use.ref.dotted)
    if was and now and use.arguments and not _misfit(old, was, use):
        return _misfit(new, now, use)
    counts, before = _lengths_returned(new, now), _lengths_returned(old, was)
    if use.unpacked in before and counts and counts.isdisjoint({None, use.unpacked}):
        return f"this line expects {use.unpacked} values, and it now has {_counted(counts)}"
    return None


def is_reshaped(dotted: str, old: Api, new: Api) -> bool:
    """Where both may return what reading cannot follow, only tuples of other lengths count."""
    before, after = (_lengths_returned(api, api.find(dotted)) for api in (old, new))
    is_unknown = None in before & after and {None} in (before, after)
    return before != after and not is_unknown


def is_property(symbol: Symbol) -> bool:
    return "property" in _decorators(symbol)


def is_plain_method(symbol: Symbol | None) -> bool:
    return bool(symbol and isinstance(symbol.node, Function) and not is_property(symbol))


def _decorators(symbol: Symbol) -> list[str]:
    return [*map(ast.unparse, getattr(symbol.node, "decorator_list", ()))]


def _lengths_returned(api: Api, symbol: Symbol | None, depth: int = 0) -> set[int | None]:
    """Of the tuples that a function or a property returns, with None for anything else."""
    if not (symbol and isinstance(symbol.node, Function)):
        return set()

    def lengths(node: ast.AST) -> Iterator[int | None]:
        match node:
            case ast.Return(ast.Tuple(parts)) if ast.Starred not in map(type, parts):
                yield len(parts)
            case ast.Return(ast.Call(called)) if depth < _DEEPEST and (
                passed_on := _lengths_returned(api, api.called_from(symbol, called), depth + 1)
            ):
                yield from passed_on
            case ast.Return():
                yield None
        for child in ast.iter_child_nodes(node):
            yield from () if isinstance(child, Function) else lengths(child)

    return {*lengths(symbol.node)}


def _counted(lengths: set[int | None]) -> str:
    return " or ".join(map(str, sorted(filter(None, lengths))))


def _shape(api: Api, symbol: Symbol) -> str:
    if "contextmanager" in "".join(_decorators(symbol)):
        return "a context manager"
    lengths = _lengths_returned(api, symbol)
    tuples = f"{_counted(lengths)} values" if any(lengths) else ""
    return " or ".join(filter(None, [tuples, "one object" * (None in lengths)])) or "nothing"


def _called(api: Api, symbol: Symbol, use: Use) -> tuple[Symbol, int]:
    """What a call runs, and how many of its parameters are already bound."""
    if isinstance(symbol.node, ast.ClassDef):
        constructor = api.member(symbol, "__init__")
        return (constructor, 1) if constructor else (symbol, 0)
    kinds = _decorators(symbol)
    is_bound = "classmethod" in kinds or (use.ref.via_instance and "staticmethod" not in kinds)
    return symbol, int(is_bound)


def _misfit(api: Api, symbol: Symbol, use: Use) -> str | None:
    assert use.arguments
    symbol, bound = _called(api, symbol, use)
    if isinstance(symbol.node, ast.ClassDef):
        return _misfit_to(_fields_of(api, symbol), use.arguments, bound)
    if not isinstance(symbol.node, Function) or is_property(symbol):
        return None
    unknown = [name for name in use.arguments.keywords if not _takes(api, symbol, name)]
    misfit = _misfit_to(symbol.node.args, use.arguments, bound)
    return misfit or (f"it takes no argument {unknown[0]}" if unknown else None)


def _takes(api: Api, symbol: Symbol | None, keyword: str, depth: int = 0) -> bool:
    """With `**kwargs`, whether a function that it passes them on to does. In doubt, it does."""
    if not (symbol and isinstance(function := symbol.node, Function)) or depth > _DEEPEST:
        return True
    taken = function.args
    is_named = keyword in [each.arg for each in (*taken.args, *taken.kwonlyargs)]
    if is_named or not taken.kwarg:
        return is_named
    nodes = [*ast.walk(function)]
    if any(isinstance(each, ast.Constant) and each.value == keyword for each in nodes):
        return True  # As in `kwargs.pop("keyword")`.
    callees = [
        api.called_from(symbol, call.func)
        for call in nodes
        if isinstance(call, ast.Call)
        if any(not k.arg and ast.unparse(k.value) == taken.kwarg.arg for k in call.keywords)
    ]
    return not callees or any(_takes(api, each, keyword, depth + 1) for each in callees)


def _fields_of(api: Api, cls: Symbol) -> ast.arguments | None:
    """What a dataclass takes."""
    if "dataclass" not in "".join(_decorators(cls)):
        return None
    bodies = [getattr(each.node, "body", ()) for each in reversed(api.ancestry(cls))]
    fields = {
        ast.unparse(f.target): f.value for b in bodies for f in b if isinstance(f, ast.AnnAssign)
    }
    defaults = [each for each in fields.values() if each]
    return ast.arguments([], [*map(ast.arg, fields)], None, [], [], None, defaults)


def _misfit_to(taken: ast.arguments | None, given: Arguments, bound: int) -> str | None:
    if taken is None:
        return None
    places = [each.arg for each in taken.posonlyargs + taken.args]
    names, count = [*places, *(each.arg for each in taken.kwonlyargs)], given.positional + bound
    if not taken.kwarg and (unknown := [name for name in given.keywords if name not in names]):
        return f"it takes no argument {unknown[0]}"
    if not taken.vararg and count > len(places):
        most = len(places) - bound
        return f"it takes only {most} argument{'s' * (most != 1)} by position"
    if twice := [name for name in places[:count] if name in given.keywords]:
        return f"it would get {twice[0]} twice"
    needed = places[count : len(places) - len(taken.defaults)]
    needed += [
        a.arg for a, default in zip(taken.kwonlyargs, taken.kw_defaults, strict=True) if not default
    ]
    missing = [name for name in needed if name not in given.keywords and not given.is_open]
    return f"it needs the argument {missing[0]}" if missing else None
