"""Evaluate all that a loaded model holds, so that another thread can run it.

MLX evaluates an array only on the thread that described it. mlx-lm evaluates a model's parameters,
but not its other arrays, such as RoPE's frequencies, nor an adapter's weights.
"""

import importlib
import sys
import weakref
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.imports import after_import
from ._core.patch import Patch

_TUNER = "mlx_lm.tuner.utils"
_evaluated: set[int] = set()  # The ids of the models that were not loaded lazily.


def install(edits: Edits) -> None:
    def wrap_adapters() -> None:
        edits.wrap_function(importlib.import_module(_TUNER).load_adapters, _evaluate_adapters)

    edits.wrap_function(importlib.import_module("mlx_lm.utils").load_model, _evaluate_the_rest)
    # No witness: the same edit, for a program that has imported the tuner first.
    if _TUNER in sys.modules:
        wrap_adapters()
    else:  # It is slow to import, and few need it.
        edits.on_undo(after_import(_TUNER, wrap_adapters))


def _evaluate_the_rest(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    model, *_ = loaded = original(*args, **kwargs)
    if not kwargs.get("lazy", any(args[1:2])):
        _evaluated.add(id(model))
        weakref.finalize(model, _evaluated.discard, id(model))
    # The parameters are evaluated already, unless the caller wants them lazy.
    _evaluate(model, but=map(id, _arrays_in(model.parameters())))
    return loaded


def _evaluate_adapters(original: Function, model: Any, *args: Any, **kwargs: Any) -> Any:
    # Only ids, since a full fine-tune replaces every weight, and the old ones must be freed.
    before = [*map(id, _arrays_in(model))]
    adapted = original(model, *args, **kwargs)
    if id(model) in _evaluated:
        _evaluate(adapted, but=())
    elif sum(1 for _ in _arrays_in(adapted)) > len(before):  # Unlike a full fine-tune's, small.
        _evaluate(adapted, but=before)
    return adapted


def _evaluate(model: Any, but: Iterable[int]) -> None:
    spared = set(but)
    arrays = [each for each in _arrays_in(model) if id(each) not in spared]
    importlib.import_module("mlx.core").eval(arrays)


def _arrays_in(root: object) -> Iterator[Any]:
    """Through layers, containers and plain objects, under private names too."""
    array = importlib.import_module("mlx.core").array
    pending, seen = [root], set()
    while pending:
        if id(each := pending.pop()) in seen or isinstance(each, type | ModuleType):
            continue
        seen.add(id(each))
        if isinstance(each, array):
            yield each
        elif isinstance(each, dict):
            pending += each.values()
        elif isinstance(each, list | tuple):
            pending += each
        pending += getattr(each, "__dict__", {}).values()


def probe() -> bool:
    from ._probes.loading import leaves_lazy_arrays
    from ._probes.sampling import sampling

    has_own_streams = hasattr(importlib.import_module("mlx.core"), "ThreadLocalStream")
    return has_own_streams and sampling(leaves_lazy_arrays)


PATCH = Patch(
    id="thread-lazy-arrays",
    kind="crash",
    needed_by="with threads of your own",
    symptom='A model loaded on another thread fails with "There is no Stream in current thread".',
    affects=SpecifierSet(">=0.31.2"),
    package="mlx",
    upstream_status="unreported",
    upstream_links=(),
    scenarios=("thread-lazy-rope", "thread-lazy-arrays"),
    install=install,
    probe=probe,
    counts=False,  # Which thread will run the model is not known when it is loaded.
)
