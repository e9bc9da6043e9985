"""Which statements of a project's patch are upstream's own."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from stopgap_harness.audit.api import Api, is_mlx_lm
from stopgap_harness.errors import NoAnswer
from stopgap_harness.project.sources import Source
from stopgap_harness.running.related_code import locate
from stopgap_harness.running.steps import Reached, defaults_of, functions_in, head, statements_of
from stopgap_harness.system.python_files import Function, parse
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.steps import tables_in

_LEAST_SHARED = 3  # Fewer statements are alike by chance.


def statements_under(
    names: Sequence[str], reached: Reached, targets: Sequence[Testable]
) -> Counter[str]:
    """Of what the names stand for, and of the functions beside that which the patch has too."""
    own = {getattr(function, "name", None) for _, function in reached.definitions()} - {None}
    heads = Counter[str]()
    for api in (Api(each.code()) for each in targets):
        for replaced, module in _replaced(api, names):
            heads |= Counter(map(ast.unparse, tables_in(module).values()))
            beside = [each for each in module.body if getattr(each, "name", None) in own]
            for function in (each for node in (replaced, *beside) for each in functions_in(node)):
                heads |= Counter([*map(head, statements_of(function)), *defaults_of(function)])
    return heads


def are_only_data(names: Sequence[str], targets: Sequence[Testable]) -> bool:
    """Whether no name stands for code. What mlx has cannot be read, so that counts as code."""
    found = [node for each in targets for node, _ in _replaced(Api(each.code()), names)]
    is_code = any(isinstance(node, Function | ast.ClassDef | ast.Module) for node in found)
    return bool(names) and all(map(is_mlx_lm, names)) and not is_code


def outdated_copy(
    names: Sequence[str], old: Api, new: Api, sources: Sequence[Source]
) -> tuple[Path, int] | None:
    """Where the project has most of an old function, without what upstream has changed in it."""
    for name in names:
        *_, owner, attribute = name.replace(":", ".").split(".")
        naming = [s for s in sources if all(w.encode() in s.content for w in (owner, attribute))]
        ours = [(s.file, each) for s in naming for each in functions_in(s.tree)]
        for was, now in _changed_functions(name, old, new):
            for file, function in ours:
                copied = {*map(head, statements_of(function))}
                is_a_copy = len(copied & was) >= max(len(was) / 2, _LEAST_SHARED)
                if is_a_copy and (now - was - copied or (was - now) & copied):
                    return file, function.lineno
    return None


def _changed_functions(name: str, old: Api, new: Api) -> Iterator[tuple[set[str], set[str]]]:
    """The statements of each, before and after."""

    def by_name(api: Api) -> dict[str, set[str]]:
        nodes = [node for replaced, _ in _replaced(api, [name]) for node in ast.walk(replaced)]
        classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
        owners = {member: each.name for each in classes for member in each.body}
        return {
            f"{owners.get(node)}.{node.name}": {*map(head, statements_of(node))}
            for node in nodes
            if isinstance(node, Function)
        }

    before, after = by_name(old), by_name(new)
    return (
        (before[key], after[key]) for key in before if after.get(key, before[key]) != before[key]
    )


def _replaced(api: Api, names: Sequence[str]) -> Iterator[tuple[ast.AST, ast.Module]]:
    """Each definition, with its module."""
    for name in (each for each in names if is_mlx_lm(each.replace(":", "."))):
        with suppress(NoAnswer, SyntaxError):  # The target's workers report that.
            code = locate(api, name)
            if code and (file := api.file(code.symbol.module)) and file.is_file():
                module = parse(file.read_bytes())
                yield code.symbol.node or module, module
