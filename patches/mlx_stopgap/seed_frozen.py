"""Draw a sampler's random numbers outside `mx.compile`.

mlx-lm compiles its samplers with the random state of the thread that imported it. On these
releases of mlx each thread has its own, so on any other thread, the server's included, a compiled
sampler makes the same draw for ever.
"""

import importlib
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import INNERMOST, Edits, Function
from ._core.patch import Patch
from ._shared.compiling import compiled_unless_off, uncompiled


def install(edits: Edits) -> None:
    sample_utils = importlib.import_module("mlx_lm.sample_utils")
    for name in ("categorical_sampling", "apply_xtc"):
        edits.wrap_function(getattr(sample_utils, name), compiled_unless_off, INNERMOST)
        edits.wrap_function(getattr(sample_utils, name), _uncompiled)


def _uncompiled(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """On every thread, since nothing tells which one imported mlx-lm."""
    with uncompiled():
        return original(*args, **kwargs)


def probe() -> bool:
    from ._probes.sampling import as_main_thread, on_another_thread

    mx = importlib.import_module("mlx.core")
    sample_utils = importlib.import_module("mlx_lm.sample_utils")
    # Odd settings, so that no real request meets what is compiled here.
    draws = [
        sample_utils.make_sampler(temp=0.98765),
        sample_utils.make_sampler(temp=0.98765, top_p=0.98765, top_k=2),
        lambda logits: sample_utils.categorical_sampling(logits, 0.98765),
        lambda logits: sample_utils.apply_xtc(logits, 0.54321, 0.1, []),
    ]

    def number_after(samples: int, draw: Function, rows: int) -> float:
        mx.random.seed(0)
        for _ in range(samples):
            draw(mx.zeros((rows, 3)))  # Never evaluated, so no kernel is built.
        return float(mx.random.uniform().item())

    def is_frozen(draw: Function, rows: int) -> bool:
        # A live draw moves its thread's random state on. A frozen one does so only when traced.
        _, after_none, after_one = (number_after(samples, draw, rows) for samples in (1, 0, 1))
        return after_none == after_one

    def has_a_frozen_one() -> bool:
        return any(is_frozen(draw, rows) for draw in draws for rows in (1, 2))

    return on_another_thread(has_a_frozen_one) or on_another_thread(
        as_main_thread(has_a_frozen_one)
    )


PATCH = Patch(
    id="seed-frozen",
    kind="wrong",
    needed_by="sampling off the main thread",
    symptom=(
        "Off the main thread, as in the server, sampling makes the same draw for ever, whatever "
        "the seed."
    ),
    package="mlx",
    affects=SpecifierSet(">=0.31.2,<0.32.1"),
    upstream_status="fixed",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/issues/1245",
        "https://github.com/ml-explore/mlx/issues/4234",
    ),
    scenarios=("seed-frozen", "seed-frozen-thread", "seed-frozen-xtc-coin"),
    install=install,
    probe=probe,
)
