"""What the source says of the functions that a project puts in the place of upstream's."""

import ast
import builtins
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stopgap_harness.audit.api import Api, is_mlx_lm
from stopgap_harness.audit.severity import is_reshaped
from stopgap_harness.audit.values import KEEPS_AN_ORIGINAL
from stopgap_harness.project.sources import Source, last_name, origins_in, stores_of
from stopgap_harness.running.steps import statements_of
from stopgap_harness.system.python_files import Function

_LOGGER = re.compile(r"_*log(ger)?", re.IGNORECASE)


@dataclass(frozen=True)
class _Replacement:
    source: Source
    definition: Function | ast.ClassDef
    originals: frozenset[str]  # The names under which it can reach what it replaces.


def parameters_lacked(name: str, old: Api, new: Api, sources: Sequence[Source]) -> list[str]:
    """Those that upstream has added, and that no function which is put in its place takes."""
    was, now = (_function_named(name, api) for api in (old, new))
    if not (was and now):
        return []
    found = [each.definition for each in _replacements(name, sources)]
    lacked = [_lacked(each, was, now) if isinstance(each, Function) else [] for each in found]
    return min(lacked, key=len, default=[])  # A project may have one for each release.


def reads_as_a_feature(name: str, old: Api, new: Api, sources: Sequence[Source]) -> bool:
    """It switches the name off, or adds the project's own things around it. And it still fits."""
    found = _replacements(name, sources)
    return bool(found) and all(
        isinstance(function := each.definition, Function)
        and (_does_nothing(function) or _adds_to_the_original(each))
        and (not is_mlx_lm(_dotted(name)) or _still_fits(function, name, old, new))
        for each in found
    )


def _dotted(name: str) -> str:
    return name.replace(":", ".")


def _replacements(name: str, sources: Sequence[Source]) -> list[_Replacement]:
    *_, owner, word = _dotted(name).split(".")
    words = [word, owner] if owner.lstrip("_")[:1].isupper() else [word]
    naming = (each for each in sources if all(w.encode() in each.content for w in words))
    return [each for source in naming for each in _put_in_place_of(word, owner, source)]


def _put_in_place_of(word: str, owner: str, source: Source) -> Iterator[_Replacement]:
    kept = frozenset(
        last_name(target)
        for statement, _ in source.statements
        if isinstance(statement, ast.Assign) and last_name(statement.value) == word
        for target in statement.targets
    )
    for value, installer in _values_stored(word, owner, source):
        called = value.func if isinstance(value, ast.Call) else value
        for definition in source.definitions_named_in(called, installer):
            if not isinstance(value, ast.Call):
                yield _Replacement(source, definition, kept)
            elif made := _made_by(definition):
                given = _given_one_of({word, *kept}, value, definition)
                yield _Replacement(source, made, kept | given)


def _values_stored(
    word: str, owner: str, source: Source
) -> Iterator[tuple[ast.expr, Function | None]]:
    """Each with the function that stores it."""
    for statement, installer in source.statements:
        for store in stores_of(statement):
            if store.attribute != word or _is_another_class(store.owner, owner, source):
                continue
            # As in `wrapped = wrap(original)`, which is then stored.
            origins = origins_in(installer).get(last_name(store.value), []) if installer else []
            yield from ((e, installer) for e in (store.value, *origins) if isinstance(e, ast.expr))


def _is_another_class(node: ast.expr, owner: str, source: Source) -> bool:
    name = source.imported.get(last_name(node), last_name(node)).rpartition(".")[2]
    return name != owner and bool(re.match(r"_*[A-Z][a-z]", name))


def _made_by(factory: Function | ast.ClassDef) -> Function | None:
    returned = last_name(getattr(factory.body[-1], "value", None))
    inner = (each for each in factory.body if isinstance(each, Function))
    return next((each for each in inner if each.name == returned), None)


def _given_one_of(names: set[str], call: ast.Call, factory: Function | ast.ClassDef) -> set[str]:
    """The factory's parameters."""
    taken = _parameters(factory) if isinstance(factory, Function) else []
    given = zip(taken, call.args, strict=False)
    return {name for name, value in given if last_name(value) in names}


def _does_nothing(function: Function) -> bool:
    return {*map(ast.unparse, statements_of(function))} <= {"pass", "return", "return None"}


def _adds_to_the_original(replacement: _Replacement) -> bool:
    """A mere fix has no need of the project's classes, settings or functions."""
    function = replacement.definition
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    originals = {
        name
        for name in map(last_name, nodes)
        if name in replacement.originals or KEEPS_AN_ORIGINAL.search(name)
    }
    names = [each for each in nodes if isinstance(each, ast.Name)]
    local = {each.id for each in names if isinstance(each.ctx, ast.Store)}
    local |= {each.arg for each in ast.walk(function) if isinstance(each, ast.arg)}
    outer = {each.id for each in names} - local - originals - {*dir(builtins)}
    return bool(originals) and any(_is_own(name, replacement.source) for name in outer)


def _is_own(name: str, source: Source) -> bool:
    package = source.imported.get(name, source.module).partition(".")[0]
    is_imported = package != source.module.partition(".")[0] and package not in source.modules
    return not (is_imported or _LOGGER.fullmatch(name))


def _still_fits(function: Function, name: str, old: Api, new: Api) -> bool:
    """Whether it takes what upstream's callers now give, and gets back the same shape."""
    was, now = (_function_named(name, api) for api in (old, new))
    if not (was and now):
        return False
    shared = min(len(function.args.args), len(was.args.args))
    is_in_order = _parameters(was)[:shared] == _parameters(now)[:shared]
    is_unfit = _lacked(function, was, now) or is_reshaped(_dotted(name), old, new)
    return is_in_order and not is_unfit


def _function_named(name: str, api: Api) -> Function | None:
    found = api.find(_dotted(name)) if is_mlx_lm(_dotted(name)) else None
    return found.node if found and isinstance(found.node, Function) else None


def _lacked(function: Function, was: Function, now: Function) -> list[str]:
    before, after, ours = map(_parameters, (was, now, function))
    required = after[: len(now.args.args) - len(now.args.defaults)]
    # One that is passed by position may have any name.
    is_placed = function.args.vararg or len(function.args.args) >= len(required)
    added = (each for each in after if each not in (*before, *ours))
    return [each for each in added if not (is_placed if each in required else function.args.kwarg)]


def _parameters(function: Function) -> list[str]:
    taken = function.args
    return [each.arg for each in (*taken.posonlyargs, *taken.args, *taken.kwonlyargs)]
