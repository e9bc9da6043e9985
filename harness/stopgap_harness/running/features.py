"""Whether a project's patch reads as a feature. With no entry, nobody can mark it as one."""

import ast
import builtins
import re
from collections.abc import Iterator, Sequence

from stopgap_harness.audit.api import Api, is_mlx_lm
from stopgap_harness.audit.severity import is_reshaped
from stopgap_harness.audit.values import KEEPS_AN_ORIGINAL
from stopgap_harness.project.sources import Source, last_name, stores_of
from stopgap_harness.running.steps import statements_of
from stopgap_harness.system.python_files import Function

_LOGGER = re.compile(r"_*log(ger)?", re.IGNORECASE)


def reads_as_a_feature(name: str, old: Api, new: Api, sources: Sequence[Source]) -> bool:
    """It switches the name off, or adds the project's own things around it. And it still fits."""
    dotted = name.replace(":", ".")
    word = dotted.rpartition(".")[2]
    naming = (each for each in sources if word.encode() in each.content)
    found = [(source, each) for source in naming for each in _put_in_place_of(word, source)]
    return bool(found) and all(
        isinstance(each, Function)
        and (_does_nothing(each) or _adds_to_the_original(each, word, source))
        and (not is_mlx_lm(dotted) or _still_fits(each.args, dotted, old, new))
        for source, each in found
    )


def _put_in_place_of(word: str, source: Source) -> Iterator[Function | ast.ClassDef]:
    for statement, installer in source.statements:
        for store in (each for each in stores_of(statement) if each.attribute == word):
            # As in `wrapped = wrap(original)`, which is then stored.
            values = [store.value, *_assigned_to(last_name(store.value), installer)]
            for each in (d for v in values for d in source.definitions_named_in(v, installer)):
                yield _made_by(each)


def _assigned_to(name: str, function: Function | None) -> Iterator[ast.expr]:
    for node in ast.walk(function) if function else ():
        match node:
            case ast.Assign([ast.Name(target)], value) if target == name:
                yield value


def _made_by(definition: Function | ast.ClassDef) -> Function | ast.ClassDef:
    """The function that a factory returns, or else the definition itself."""
    returned = last_name(getattr(definition.body[-1], "value", None))
    inner = (each for each in definition.body if isinstance(each, Function))
    return next((each for each in inner if each.name == returned), definition)


def _does_nothing(function: Function) -> bool:
    return {*map(ast.unparse, statements_of(function))} <= {"pass", "return", "return None"}


def _adds_to_the_original(function: Function, word: str, source: Source) -> bool:
    """A mere fix has no need of the project's classes, settings or functions."""
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    kept = {
        last_name(target)
        for statement, _ in source.statements
        if isinstance(statement, ast.Assign) and last_name(statement.value) == word
        for target in statement.targets
    }
    originals = {n for n in map(last_name, nodes) if n in kept or KEEPS_AN_ORIGINAL.search(n)}
    names = [each for each in nodes if isinstance(each, ast.Name)]
    local = {each.id for each in names if isinstance(each.ctx, ast.Store)}
    local |= {each.arg for each in ast.walk(function) if isinstance(each, ast.arg)}
    outer = {each.id for each in names} - local - originals - {*dir(builtins)}
    return bool(originals) and any(_is_own(name, source) for name in outer)


def _is_own(name: str, source: Source) -> bool:
    package = source.imported.get(name, source.module).partition(".")[0]
    is_imported = package != source.module.partition(".")[0] and package not in source.modules
    return not (is_imported or _LOGGER.fullmatch(name))


def _still_fits(taken: ast.arguments, dotted: str, old: Api, new: Api) -> bool:
    """Whether it takes what upstream's callers now give, and gets back the same shape."""
    was, now = old.find(dotted), new.find(dotted)
    if not (was and now and isinstance(was.node, Function) and isinstance(now.node, Function)):
        return False
    before, after, ours = map(_parameters, (was.node.args, now.node.args, taken))
    shared = min(len(taken.args), len(before))
    required = after[: len(now.node.args.args) - len(now.node.args.defaults)]
    added = {*after} - {*before} - {*ours}
    return (
        before[:shared] == after[:shared]
        and all(taken.vararg if name in required else taken.kwarg for name in added)
        and not is_reshaped(old, was, new, now)
    )


def _parameters(arguments: ast.arguments) -> list[str]:
    return [each.arg for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
