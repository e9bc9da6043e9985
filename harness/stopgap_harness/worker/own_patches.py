"""Installs a project's own patches."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from stopgap_harness.wire.events import Events
from stopgap_harness.wire.observations import NOT_TAKEN
from stopgap_harness.worker.reach import Reach

_MAKERS_OF_MODELS = (
    "stopgap_harness.kit.models.small:build_to_run",
    "stopgap_harness.kit.models.scripted:scripted_model",
    "mlx_lm.utils:load_model",
)


def install(
    path: str,
    takes: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    is_off: bool = False,
    wants: str | None = None,
    reach: Reach | None = None,
) -> None:
    """`module:function` is called, and `module` alone is imported."""
    if wants:
        advice = "If it is no patch of mlx-lm, delete its entry"
        raise TypeError(f"it takes a {wants}, not mlx-lm's {takes}. {advice}")
    if takes and is_off:
        _disarm(path)
        return
    with _apart(reach):
        installer: Any = (
            pkgutil.resolve_name(path) if ":" in path else importlib.import_module(path)
        )

    def call(*made: object) -> None:
        with _apart(reach, installer):
            installer(*made, **arguments or {})

    if takes:
        _FOR_EACH[takes](call)
    elif ":" in path:
        call()


def _apart(reach: Reach | None, installer: object = None) -> AbstractContextManager[None]:
    return reach.installing(installer) if reach else nullcontext()


def _for_each_generator(call: Callable[[object], None]) -> None:
    generator = importlib.import_module("mlx_lm.generate").BatchGenerator
    initialize = generator.__init__

    @functools.wraps(initialize)
    def initialize_and_call(made: object, *args: Any, **kwargs: Any) -> None:
        initialize(made, *args, **kwargs)
        call(made)

    generator.__init__ = initialize_and_call


def _for_each_model(call: Callable[[object], None]) -> None:
    """Before anything has imported these functions by name."""
    # The kit needs pytest, which a user's interpreter gets only after this module is imported.
    from stopgap_harness.kit.checks import NotTaken

    def make_and_call(make: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        made = make(*args, **kwargs)
        try:
            call(made[0] if isinstance(made, tuple) else getattr(made, "module", made))
        except Exception as error:
            raise NotTaken(f"{NOT_TAKEN}: {cause_of(error)}") from error
        return made

    for path in _MAKERS_OF_MODELS:
        module, name = pkgutil.resolve_name(path.partition(":")[0]), path.partition(":")[2]
        make = getattr(module, name)
        setattr(module, name, functools.wraps(make)(functools.partial(make_and_call, make)))


_FOR_EACH = {"generator": _for_each_generator, "model": _for_each_model}


def _disarm(path: str) -> None:
    """Off, for a patch of one object: whoever calls its installer gets the object as it was.

    Its module is imported all the same, since that may bring other patches.
    """
    module, _, name = path.partition(":")
    setattr(importlib.import_module(module), name, lambda made, *_, **__: made)


@contextmanager
def telling(id: str, events: Events) -> Iterator[None]:
    events.send(installing=id)
    try:
        yield
    except Exception as error:
        events.send(cause=cause_of(error))
        raise
    events.send(installing=None)


def cause_of(error: BaseException) -> str:
    # Without the path, which is that of an environment of ours.
    message = str(error).removesuffix(f" ({getattr(error, 'path', None)})")
    cause = f"{type(error).__name__}: {message}"
    if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("mlx_lm"):
        return f"{cause}. Add its package to `requirements` in [tool.stopgap]"
    return cause
