"""Take XTC's cut-off from each row of a batch on its own.

`apply_xtc` finds the least likely token above the threshold across the whole batch, so one
request's distribution decides which tokens another request loses.
"""

import importlib
from typing import Any

from packaging.specifiers import SpecifierSet

from mlx_stopgap._edits import Edits, Function
from mlx_stopgap._patch import Patch


def install(edits: Edits) -> None:
    mx = importlib.import_module("mlx.core")
    sample_utils = importlib.import_module("mlx_lm.sample_utils")
    apply_xtc = sample_utils.apply_xtc

    def on_each_row(logits: Any, *args: Any, **kwargs: Any) -> Any:
        # Unlike a loop, vmap keeps upstream's one coin flip per batch, and so its seeded output.
        on_rows = mx.vmap(lambda row: apply_xtc(row, *args, **kwargs))
        return on_rows(logits.reshape(-1, logits.shape[-1])).reshape(logits.shape)

    # Compiled as upstream's is, unless another patch lies beneath: that must run at every call.
    if not hasattr(apply_xtc, "__wrapped__"):
        on_each_row = mx.compile(on_each_row, inputs=mx.random.state, outputs=mx.random.state)

    def row_by_row(original: Function, /, logits: Any, *args: Any, **kwargs: Any) -> Any:
        is_one_row = logits.size <= logits.shape[-1]
        return (original if is_one_row else on_each_row)(logits, *args, **kwargs)

    edits.wrap_function(sample_utils.apply_xtc, row_by_row)


def probe() -> bool:
    from mlx_stopgap._probing import control, sampling

    mx = importlib.import_module("mlx.core")

    def kept_in_first_row(*rows: list[float]) -> list[bool]:
        xtc = importlib.import_module("mlx_lm.sample_utils").apply_xtc
        return list(mx.isfinite(xtc(mx.log(mx.array(rows)), 1.0, 0.1, [])[0]).tolist())

    first, second = [0.5, 0.3, 0.2], [0.58, 0.3, 0.12]
    alone, beside = sampling(lambda: (kept_in_first_row(first), kept_in_first_row(first, second)))
    control(alone == [False, False, True], "alone, the least likely token is kept")
    return beside != alone


PATCH = Patch(
    id="xtc-row-threshold",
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
