"""Checks an installer's import path without importing it: that would need mlx."""

import ast
import pkgutil
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from mlx_stopgap._core.names import unknown_name
from stopgap_harness.system.python_files import parse, read


def trouble_with(install: str, pythonpath: Sequence[Path], may_be_installed: bool) -> str | None:
    module, _, function = install.partition(":")
    if not re.fullmatch(r"\w+(\.\w+)*(:\w+(\.\w+)*)?", install):
        nearest = re.sub(r"\.py\b|[()\s]", "", install).replace("/", ".").replace("::", ":")
        return f"{install!r} is not like 'module:function' or 'module': try {nearest!r}"
    folders, file, names = list(pythonpath), None, module.split(".")
    for at, name in enumerate(names):
        places = [place for f in folders for place in (f / name / "__init__.py", f / f"{name}.py")]
        found = next((place for place in places if place.is_file()), None)
        inner = [folder / name for folder in folders if (folder / name).is_dir()]
        if not (found or inner):
            return _no_module(names, at, folders, file, may_be_installed)
        folders, file = inner, found
    if file is None:
        return f"{module!r} is a folder with no __init__.py"
    defined = _names_in(file)
    if function and defined is not None and (name := function.partition(".")[0]) not in defined:
        return f"in {module}, {unknown_name('function', name, defined or [name])}"
    return None


def _no_module(
    names: list[str], at: int, folders: list[Path], parent: Path | None, may_be_installed: bool
) -> str | None:
    if parent and at == len(names) - 1 and names[at] in (_names_in(parent) or ()):
        return f"a function follows a colon: try '{'.'.join(names[:at])}:{names[at]}'"
    if at == 0 and may_be_installed:
        return None
    known = [each.name for each in pkgutil.iter_modules([str(folder) for folder in folders])]
    known += [each.name for folder in folders for each in folder.glob("[!._]*/") if each.is_dir()]
    if not known:
        return f"there is no module {'.'.join(names[: at + 1])!r} on the pythonpath"
    wanted, *candidates = (".".join([*names[:at], each]) for each in (names[at], *known))
    return unknown_name("module", wanted, candidates) + ("" if at else " (is pythonpath right?)")


def _names_in(file: Path) -> set[str] | None:
    """The names that the file defines, or None if only running it could tell."""
    try:
        return _names_defined_by(read(file))
    except (MemoryError, RecursionError, SyntaxError, ValueError):
        return None  # The worker reports it, for this patch alone.


@cache  # One file may hold many installers.
def _names_defined_by(source: bytes) -> set[str] | None:
    nodes = list(ast.walk(parse(source)))
    names = {getattr(node, "asname", None) or getattr(node, "name", None) or "" for node in nodes}
    names |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return None if names & {"*", "__getattr__"} else names - {""}
