"""Installs a project's own patches, and imports its modules."""

import importlib
import pkgutil
from collections.abc import Sequence

from stopgap_harness.wire.events import Events


def install(path: str) -> None:
    """`module:function` is called, and `module` alone is imported."""
    if ":" in path:
        pkgutil.resolve_name(path)()
    else:
        importlib.import_module(path)


def install_and_tell(id: str, path: str, events: Events) -> None:
    events.send(installing=id)
    try:
        install(path)
    except Exception as error:
        events.send(cause=cause_of(error))
        raise
    events.send(installing=None)


def try_imports(modules: Sequence[str], events: Events) -> None:
    for module in modules:
        events.send(running=module)
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            events.send(test=module, outcome="failed", detail=cause_of(error))
        else:
            events.send(test=module, outcome="passed")


def cause_of(error: BaseException) -> str:
    # Without the path, which is that of an environment of ours.
    message = str(error).removesuffix(f" ({getattr(error, 'path', None)})")
    cause = f"{type(error).__name__}: {message}"
    if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("mlx_lm"):
        return f"{cause}. Add its package to `requirements` in [tool.stopgap]"
    return cause
