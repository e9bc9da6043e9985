"""Whether a use of something that has changed will raise, needs a look, or can stay."""

import ast
from typing import Literal

from stopgap_harness.audit.api import Api, Function, Symbol
from stopgap_harness.audit.changes import Change
from stopgap_harness.audit.values import Arguments, Use

Severity = Literal["breaks", "review", "compatible"]


def severity_of(use: Use, change: Change, old: Api, new: Api) -> tuple[Severity, str | None]:
    """With the reason, where the change alone does not give it."""
    raises: Severity = "review" if use.is_optional or use.is_guarded else "breaks"
    if change == "removed":
        return "review" if use.kind in ("patch", "inject") else raises, None
    if why := stops_fitting(use, old, new):
        return raises, why
    if use.unpacked:
        return (
            "review",
            f"this line unpacks {use.unpacked} values: check that it gets as many",
        )
    return "review" if use.kind in ("patch", "inject", "subclass") else "compatible", None


def stops_fitting(use: Use, old: Api, new: Api) -> str | None:
    """Why a call or an unpacking that fits the old code does not fit the new."""
    if not (use.arguments or use.unpacked):
        return None
    was, now = old.find(use.ref.dotted), new.find(use.ref.dotted)
    if was and now and use.arguments and not _misfit(old, was, use):
        return _misfit(new, now, use)
    counts = _lengths_returned(now)
    if counts and use.unpacked not in counts and use.unpacked in _lengths_returned(was):
        return f"this line unpacks {use.unpacked} values, and it now returns {min(counts)}"
    return None


def _lengths_returned(symbol: Symbol | None) -> set[int]:
    """Of the tuples that a function or a property returns. Empty if that is not plain to see."""
    if not (symbol and isinstance(symbol.node, Function)):
        return set()
    values = [each.value for each in ast.walk(symbol.node) if isinstance(each, ast.Return)]
    tuples = [each.elts for each in values if isinstance(each, ast.Tuple)]
    is_open = any(isinstance(part, ast.Starred) for parts in tuples for part in parts)
    return set() if is_open or len(tuples) < len(values) else {*map(len, tuples)}


def _misfit(api: Api, symbol: Symbol, use: Use) -> str | None:
    assert use.arguments
    if isinstance(symbol.node, ast.ClassDef):
        if not (constructor := api.member(symbol, "__init__")):
            return _misfit_to(_fields_of(api, symbol), use.arguments, 0)
        symbol, bound = constructor, 1
    else:
        kinds = {*map(ast.unparse, getattr(symbol.node, "decorator_list", ()))}
        bound = int("classmethod" in kinds or (use.ref.via_instance and not kinds))
        if "property" in kinds:
            return None
    is_function = isinstance(symbol.node, Function)
    return _misfit_to(
        getattr(symbol.node, "args", None) if is_function else None, use.arguments, bound
    )


def _fields_of(api: Api, cls: Symbol) -> ast.arguments | None:
    """What a dataclass takes."""
    if "dataclass" not in "".join(map(ast.unparse, getattr(cls.node, "decorator_list", ()))):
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
        return f"it takes only {len(places) - bound} arguments by position"
    if twice := [name for name in places[:count] if name in given.keywords]:
        return f"it would get {twice[0]} twice"
    needed = places[count : len(places) - len(taken.defaults)]
    needed += [
        a.arg for a, default in zip(taken.kwonlyargs, taken.kw_defaults, strict=True) if not default
    ]
    missing = [name for name in needed if name not in given.keywords and not given.is_open]
    return f"it needs the argument {missing[0]}" if missing else None
