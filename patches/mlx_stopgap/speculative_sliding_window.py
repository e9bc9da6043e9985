"""Take rejected drafts out of a sliding window's cache once the window is full.

A full `RotatingKVCache` says that it cannot be trimmed, and mlx-lm then trims no layer at all.
The rejected tokens stay in the context, and the reply departs from the model's own.
"""

import importlib

from packaging.specifiers import SpecifierSet

from mlx_stopgap._edits import Edits
from mlx_stopgap._patch import Patch
from mlx_stopgap._speculation import rewind_during_speculation


def install(edits: Edits) -> None:
    rewind_during_speculation(edits, importlib.import_module("mlx_lm.models.cache").RotatingKVCache)


def probe() -> bool:
    from mlx_stopgap._probing_caches import Adder, Constant, plain, speculative

    return speculative(Adder(window=3), Constant(0), length=5) != plain(Adder(window=3), length=5)


PATCH = Patch(
    id="speculative-sliding-window",
    symptom="With a draft model, a reply goes wrong once the model's sliding window is full.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="reported",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/issues/1423",
        "https://github.com/ml-explore/mlx-lm/pull/1427",
    ),
    scenarios=("speculative-sliding-window", "speculative-sliding-drafts"),
    install=install,
    probe=probe,
)
