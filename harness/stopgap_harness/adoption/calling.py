"""Which function installs a patch, and how to call it, as far as the source tells."""

import ast
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from stopgap_harness.adoption import objects
from stopgap_harness.project.sources import Source, Uses, last_name
from stopgap_harness.system.python_files import Function

_INSTALLS = re.compile(r"(^|_)(install|apply|patch|inject|register|enable|fuse|fix)(_|$)")
# To call or import one of these would start the program, and not just patch.
_DOES_MORE = re.compile(r"(^|_)(main|run|serve|start|launch|load|bench\w*|generate|setup)(_|$)")
_PROGRAMS = re.compile(r"^(scripts|examples|bench\w*|evals|tools|docs|setup)\b|__main__$")
_TAKES = {objects.GENERATOR: "generator", objects.MODEL: "model"}


@dataclass(frozen=True)
class Installer:
    install: str | None = None
    takes: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    why_not: str = ""


def is_an_installer(function: Function) -> bool:
    """By its name."""
    return bool(_INSTALLS.search(function.name))


def entry_point(function: Function, source: Source, depth: int = 0) -> Function:
    """A helper belongs to the one installer in its file that calls it."""
    is_public = not function.name.startswith("_")
    stands_alone = is_public or (function.name.startswith("_install") and not function.args.args)
    can_be_called = bool(_INSTALLS.search(function.name)) and not _needed(function, source)
    if depth > 3 or (can_be_called and stands_alone):
        return function
    callers = source.callers.get(function.name, set()) - {function}
    outer = {entry_point(each, source, depth + 1) for each in callers}
    installers = [each for each in outer if _INSTALLS.search(each.name)]
    if can_be_called:
        installers = [each for each in installers if not _needed(each, source)]
    return installers[0] if len(installers) == 1 else function


def installer_of(function: Function | None, source: Source, uses: Uses) -> Installer:
    if _PROGRAMS.search(source.module) or not re.fullmatch(r"\w+(\.\w+)*", source.module):
        return Installer(why_not="it is in a script")
    if function is None:
        return Installer(source.module)
    name = function.name
    if source.functions.get(name) is not function or isinstance(function, ast.AsyncFunctionDef):
        return Installer(why_not=f"{name} is no plain function of its module")
    is_a_program = _DOES_MORE.search(name) and not _INSTALLS.search(name)
    if is_a_program or any(last_name(each) == "contextmanager" for each in function.decorator_list):
        return Installer(why_not=f"{name} does more than patch")
    takes, needed = _takes(function, source), _needed(function, source)
    given = (
        _literals(use, function, bool(takes))
        for user, use in uses.of(name, source)
        if isinstance(use, ast.Call)
        if not (_PROGRAMS.search(user.module) or use in source.self_checks)
    )
    for arguments in chain(given, [{}]):
        if arguments.keys() >= set(needed):
            return Installer(f"{source.module}:{name}", takes, arguments)
    return Installer(why_not=f"{name} needs {', '.join(needed)}")


def _takes(function: Function, source: Source) -> str | None:
    first = [*function.args.posonlyargs, *function.args.args][:1]
    return _TAKES.get(objects.kind_of_parameter(first[0], source) or "") if first else None


def _needed(function: Function, source: Source) -> list[str]:
    """The parameters with no default, but for the object that it takes."""
    args = function.args
    placed = [*args.posonlyargs, *args.args]
    required = placed[bool(_takes(function, source)) : len(placed) - len(args.defaults)]
    required += [arg for arg, d in zip(args.kwonlyargs, args.kw_defaults, strict=True) if not d]
    return [each.arg for each in required]


def _literals(call: ast.Call, function: Function, takes_an_object: bool) -> dict[str, Any]:
    """The arguments of this call that TOML can hold."""
    args = function.args
    names = [each.arg for each in (*args.posonlyargs, *args.args)]
    given = dict([*zip(names, call.args, strict=False)][takes_an_object:])
    given |= {each.arg: each.value for each in call.keywords if each.arg}
    literals = {}
    for each in (*args.args, *args.kwonlyargs):
        with suppress(KeyError, TypeError, ValueError):
            value = ast.literal_eval(given[each.arg])
            if isinstance(value, str | int) or math.isfinite(value):
                literals[each.arg] = value
    return literals
