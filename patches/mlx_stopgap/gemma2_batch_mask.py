"""Give each row of a gemma2 batch its own mask.

gemma2 groups its heads into a fifth axis, and a batch's mask has four. Its rows then line up with
the key heads: a wrong reply if there are as many of each, and otherwise an exception.
"""

import importlib
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch

_MODULE = "mlx_lm.models.gemma2"


def install(edits: Edits) -> None:
    edits.wrap_method(importlib.import_module(_MODULE).Attention, "__call__", _with_grouped_mask)


def _with_grouped_mask(
    original: Function, attention: Any, x: Any, mask: Any = None, *args: Any, **kwargs: Any
) -> Any:
    if attention.repeats > 1 and getattr(mask, "ndim", 0) == 4:
        mask = mask[:, :, None]
    return original(attention, x, mask, *args, **kwargs)


def probe() -> bool:
    from ._probes.architectures import attends_to_padding
    from ._probes.sampling import sampling

    batches = [[1, 0], [0, 2, 1]]
    cases = [(2, batches, False), (1, batches, False), (2, batches[:1], True)]
    return sampling(lambda: any(attends_to_padding("gemma2", *case) for case in cases))


PATCH = Patch(
    id="gemma2-batch-mask",
    kind="crash",
    needed_by="gemma2",
    symptom="With gemma2, a request in a batch gets a wrong reply or ends generation.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="unreported",
    upstream_links=(),
    scenarios=("gemma2-batch-mask",),
    install=install,
    probe=probe,
    waits_for=_MODULE,
    counts=False,  # Whether the rows' masks differ is known only by evaluating them.
)
