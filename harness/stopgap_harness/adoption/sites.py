"""The statements of a project that patch mlx-lm or mlx, or one of their objects."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stopgap_harness.adoption import objects
from stopgap_harness.adoption.patches import written
from stopgap_harness.audit.api import Api
from stopgap_harness.audit.project import Project
from stopgap_harness.audit.values import KEEPS_AN_ORIGINAL, Use
from stopgap_harness.project.callables import is_function, is_own_object
from stopgap_harness.project.sources import Source, Store, last_name, stores_of
from stopgap_harness.records.catalog import ANY_MODEL
from stopgap_harness.system.python_files import Function

_OTHER_MODELS = re.compile(rb"(from|import) mlx_(audio|vlm|whisper|embeddings)\b")
_UNDOES = re.compile(r"(^|_)(uninstall|unpatch|revert|restore|undo)_|^_*(uninstall|unpatch|revert)")


@dataclass(frozen=True)
class Site:
    source: Source
    function: Function | None  # The outermost that it is in.
    name: str  # As `replaces` has it.
    line: int
    nodes: tuple[ast.stmt, ...]  # The statement, and the definitions that it names.
    is_new: bool = False  # Upstream lacks the name.


def find_sites(sources: Sequence[Source], api: Api, unread: list[str]) -> list[Site]:
    uses = _patching_uses(sources, api, unread)
    sites = []
    for source in sources:
        if not (source.file in uses or re.search(rb"mlx|generator|_batch\b", source.content)):
            continue
        for statement, function in source.statements:
            if hasattr(statement, "body") or (function and _UNDOES.search(function.name)):
                continue
            lines = range(statement.lineno, (statement.end_lineno or 0) + 1)
            here = [use for line in lines for use in uses.get(source.file, {}).get(line, ())]
            for name in _patched_by(statement, here, source, function, api):
                is_new = api.find(name.replace(":", "."), is_module=":" not in name) is None
                nodes = (statement, *source.definitions_named_in(statement, function))
                is_new &= name.startswith("mlx_lm")
                sites.append(Site(source, function, name, statement.lineno, nodes, is_new))
    return sites


def lines_that_may_patch(source: Source) -> Iterator[int]:
    """Such as `cls.__call__ = mine`, where `cls` is worked out as the program runs."""
    if not re.search(rb"\bmlx(_lm)?\b", source.content):
        return
    for statement, function in source.statements:
        if function and _UNDOES.search(function.name):
            continue
        for store in stores_of(statement):
            first = _dotted(store.owner).partition(".")[0]
            is_known = first in ("self", *source.imported, *source.definitions)
            is_a_class = re.search(r"cls|class|^type\(|module$|mod$", ast.unparse(store.owner))
            is_code = store.attribute in ("__call__", "__class__") or (
                is_a_class and is_function(store.value, source)
            )
            if is_code and not is_known and not KEEPS_AN_ORIGINAL.search(last_name(store.value)):
                yield statement.lineno


def _patching_uses(
    sources: Sequence[Source], api: Api, unread: list[str]
) -> dict[Path, dict[int, list[Use]]]:
    """By file and line. A package at a time, so that no time goes into the tests beside it."""
    uses: dict[Path, dict[int, list[Use]]] = defaultdict(lambda: defaultdict(list))
    for top in sorted({_top_of(each) for each in sources if b"mlx_lm" in each.content}):
        project = Project(top, api)
        for file, reader in project.read():
            for use in reader.found.uses:
                if use.kind in ("patch", "inject"):
                    uses[file][use.line].append(use)
        unread += [f"{each.file}: {each.why}" for each in project.unparsed]
    return uses


def _top_of(source: Source) -> Path:
    depth = source.module.count(".") + (source.file.stem == "__init__")
    return [source.file, *source.file.parents][depth]


def _patched_by(
    statement: ast.stmt, uses: list[Use], source: Source, function: Function | None, api: Api
) -> list[str]:
    stores = [*stores_of(statement)]
    if any(KEEPS_AN_ORIGINAL.search(last_name(each.value)) for each in stores):
        return []  # It keeps upstream's version, or puts it back.
    names = [name for use in uses if (name := _name_of(use, stores, source, api))]
    return sorted(set(names)) or [
        name for store in stores if (name := _beyond_the_audit(store, source, function, api))
    ]


def _name_of(use: Use, stores: list[Store], source: Source, api: Api) -> str | None:
    dotted = use.ref.dotted
    owner, _, attribute = dotted.rpartition(".")
    if not re.fullmatch(r"mlx_lm(\.\w+)+", dotted) or attribute in ("__class__", "__doc__"):
        return None
    if use.kind == "inject" or (owner == ANY_MODEL and attribute.islower()):
        return dotted
    found, home = api.find(dotted), api.find(owner)
    if home and home.foreign and not home.foreign.startswith("mlx."):
        return None  # Such as a class of the standard library, which mlx-lm only imports.
    node = found.node if found else None
    if use.is_mutation:
        is_patch = bool(found and found.is_mutable)
    elif use.ref.via_instance or use.ref.is_instance:
        # Most stores on an object only keep its state.
        is_code = any(
            is_function(each.value, source) and last_name(each.owner) != "self" for each in stores
        )
        is_method = isinstance(node, Function) and not node.decorator_list
        is_patch = is_method or (
            is_code and not found and isinstance(home and home.node, ast.ClassDef)
        )
    elif home and isinstance(home.node, Function) and not api.file(owner):
        is_patch = False  # A mark on a function.
    else:
        is_patch = bool(found) or not any(map(_is_a_mark, stores))
    return written(dotted, api.root) if is_patch else None


def _is_a_mark(store: Store) -> bool:
    is_flag = isinstance(store.value, ast.Constant)
    is_private = store.attribute.startswith("_") or "patched" in store.attribute.lower()
    return (is_flag and is_private) or bool(KEEPS_AN_ORIGINAL.search(store.attribute))


def _beyond_the_audit(
    store: Store, source: Source, function: Function | None, api: Api
) -> str | None:
    """The audit follows neither mlx, nor an object that is known only by its name."""
    first, *rest = _dotted(objects.unaliased(store.owner, function)).split(".")
    owner = ".".join([source.imported.get(first, ""), *rest])
    if owner.partition(".")[0] == "mlx":
        return None if _is_a_mark(store) else written(f"{owner}.{store.attribute}", api.root)
    kind = objects.kind_of(store.owner, function, source) if function else None
    is_code = is_function(store.value, source)
    if function and is_code and store.attribute == "__call__" and first not in source.imported:
        # A class that is looked up at run time, for the model that is passed in.
        kinds = (objects.kind_of_parameter(each, source) for each in function.args.args)
        kind = kind or next(kinds, None)
    if kind == objects.MODEL:
        is_swapped = store.attribute == "__class__" or is_own_object(store.value, source)
        # Models of mlx-audio and the like are patched in files that know only those.
        is_of_mlx_lm = b"mlx_lm" in source.content or not _OTHER_MODELS.search(source.content)
        is_patch = (is_code or is_swapped) and b"mlx" in source.content and is_of_mlx_lm
        return ANY_MODEL if is_patch else None
    if kind and is_code:
        found = api.find(f"mlx_lm.generate.{kind}.{store.attribute}")
        if isinstance(found.node, Function) if found else b"mlx" in source.content:
            return f"mlx_lm.generate:{kind}.{store.attribute}"
    return None


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
