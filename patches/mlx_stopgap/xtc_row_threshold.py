"""Take XTC's cut-off from each row of a batch on its own.

`apply_xtc` finds the least likely token above the threshold across the whole batch, so one
request's distribution decides which tokens another request loses.
"""

import importlib
from itertools import product
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.compiling import compiled_unless_off, source_of


def install(edits: Edits) -> None:
    mx = importlib.import_module("mlx.core")
    sample_utils = importlib.import_module("mlx_lm.sample_utils")
    apply_xtc, state = sample_utils.apply_xtc, mx.random.state

    def on_each_row(xtc: Function, /, logits: Any, *args: Any, **kwargs: Any) -> Any:
        # Unlike a loop, vmap keeps upstream's one coin flip per batch, and so its seeded output.
        on_rows = mx.vmap(lambda row: xtc(row, *args, **kwargs))
        return on_rows(logits.reshape(-1, logits.shape[-1])).reshape(logits.shape)

    compiled = mx.compile(lambda *a, **k: on_each_row(apply_xtc, *a, **k), state, state)
    # Another patch beneath ours has to run at every call, which compiling would prevent.
    may_compile = source_of(apply_xtc) is not apply_xtc

    def row_by_row(original: Function, /, logits: Any, *args: Any, **kwargs: Any) -> Any:
        if logits.size <= logits.shape[-1]:
            return original(logits, *args, **kwargs)
        if may_compile:
            return compiled_unless_off(compiled, logits, *args, **kwargs)
        # No witness: the same, with another patch beneath this one.
        return on_each_row(original, logits, *args, **kwargs)

    edits.wrap_function(sample_utils.apply_xtc, row_by_row)


def probe() -> bool:
    from ._probes.batches import control
    from ._probes.sampling import sampling

    mx = importlib.import_module("mlx.core")
    first, second = [0.5, 0.3, 0.2], [0.58, 0.3, 0.12]
    batches = [[first, second], [[first, second]], [[first], [second]], [first] * 32 + [second]]

    def kept_in_first_row(rows: Any, spared: list[int], dtype: Any = mx.float32) -> list[bool]:
        xtc = importlib.import_module("mlx_lm.sample_utils").apply_xtc
        kept = mx.isfinite(xtc(mx.log(mx.array(rows, dtype)), 1.0, 0.1, spared))
        return list(kept.reshape(-1, 3)[0].tolist())

    def shares_a_cut_off() -> bool:
        control(kept_in_first_row([first], []) == [False, False, True], "alone, one token is kept")
        cases = product(batches, [[], [0]], [mx.float32, mx.bfloat16])
        return any(kept_in_first_row(*case) != [bool(case[1]), False, True] for case in cases)

    return sampling(shares_a_cut_off)


PATCH = Patch(
    id="xtc-row-threshold",
    kind="wrong",
    needed_by="with XTC",
    symptom=(
        "When one XTC sampler serves a batch, a request loses tokens that it keeps when it runs "
        "alone."
    ),
    affects=SpecifierSet(">=0.24.0,<0.32.0"),
    upstream_status="fixed",
    upstream_links=("https://github.com/ml-explore/mlx-lm/pull/1575",),
    scenarios=(
        "xtc-batch-rows",
        "xtc-batch-reference",
        "xtc-shift-shared",
        "xtc-survivor-shared",
        "xtc-special-tokens",
        "xtc-probability-middle",
    ),
    install=install,
    probe=probe,
)
