"""Whether anything could read a name that a project's patch adds to mlx-lm."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress

from stopgap_harness.audit.api import Api, is_mlx_lm
from stopgap_harness.errors import NoAnswer
from stopgap_harness.project.callables import is_function
from stopgap_harness.project.sources import Source, Store, stores_of
from stopgap_harness.running.related_code import locate
from stopgap_harness.running.steps import functions_in
from stopgap_harness.system.python_files import parse


def is_unread(names: Sequence[str], api: Api, sources: Sequence[Source]) -> bool:
    """Whether this mlx-lm lacks them all, and neither it nor the project reads any."""
    with suppress(NoAnswer, SyntaxError):
        return bool(names) and all(_is_unread(name, api, sources) for name in names)
    return False


def wraps_nothing(names: Sequence[str], api: Api, sources: Sequence[Source]) -> str | None:
    """A name that mlx-lm lacks, and that each function which sets it first reads, to wrap it."""
    with suppress(NoAnswer, SyntaxError):
        for name in (each for each in names if ":" in each and _is_missing(each, api)):
            word = name.replace(":", ".").rpartition(".")[2]
            naming = (each for each in sources if word.encode() in each.content)
            setting = [part for each in naming for part in each.tree.body if _stores(part, word)]
            if setting and all(_reads_first(part, word) for part in setting):
                return name
    return None


def _is_missing(name: str, api: Api) -> bool:
    owner = name.replace(":", ".").rpartition(".")[0]
    if not (is_mlx_lm(owner) and (home := locate(api, owner))) or locate(api, name):
        return False
    lineage = api.ancestry(home.symbol) if home.symbol.node else []
    # A base from another package, such as nn.Module, may have it.
    return sum(len(getattr(each.node, "bases", ())) for each in lineage) < max(len(lineage), 1)


def _reads_first(part: ast.stmt, word: str) -> bool:
    """From the owner on which it then sets it. Another's of that name may be the new value."""
    owners = {ast.unparse(each.owner) for each in _stores(part, word)}
    for statement in getattr(part, "body", ()):
        match statement:
            case ast.Assign(value=ast.Attribute(owner, name)) if name == word:
                if ast.unparse(owner) in owners:
                    return True
        if _stores(statement, word):
            return False
    return False


def _is_unread(name: str, api: Api, sources: Sequence[Source]) -> bool:
    owner, _, word = name.replace(":", ".").rpartition(".")
    home = locate(api, owner) if is_mlx_lm(owner) else None
    # A module is imported by a computed name, and Python itself calls a special method.
    is_a_module = ":" not in name and api.root.joinpath(*owner.split(".")).is_dir()
    if home is None or is_a_module or word.startswith("__") or locate(api, name):
        return False
    classes = api.ancestry(home.symbol) if home.symbol.node else []
    family = {getattr(each.node, "name", None) for each in classes}
    texts = (file.read_bytes() for file in (api.root / "mlx_lm").rglob("*.py"))
    theirs = [parse(text) for text in texts if word.encode() in text]
    # Another class's own member of that name is not this one.
    parts: list[ast.AST] = [
        part for tree in theirs for part in tree.body if not _defines(part, word, family)
    ]
    for source in (each for each in sources if word.encode() in each.content):
        for part in source.tree.body:
            # An installer reads what it is about to replace. Code that sets data uses that data.
            is_installer = any(is_function(each.value, source) for each in _stores(part, word))
            parts += _nested_in(part) if is_installer else [part]
    return not any(word in _read_in(part) for part in parts)


def _defines(node: ast.stmt, word: str, family: set[str | None]) -> bool:
    if not isinstance(node, ast.ClassDef) or node.name in family:
        return False
    return any(getattr(each, "name", None) == word for each in node.body)


def _stores(part: ast.stmt, word: str) -> list[Store]:
    nodes = () if isinstance(part, ast.ClassDef) else ast.walk(part)
    return [store for node in nodes for store in stores_of(node) if store.attribute == word]


def _nested_in(part: ast.stmt) -> list[ast.AST]:
    return [each for each in functions_in(part) if each is not part]


def _read_in(part: ast.AST) -> Iterator[object]:
    for node in ast.walk(part):
        match node:
            case ast.Attribute(attr=name, ctx=ast.Load()) | ast.Name(name, ast.Load()):
                yield name
            case ast.Constant(value) | ast.alias(value):
                yield value
