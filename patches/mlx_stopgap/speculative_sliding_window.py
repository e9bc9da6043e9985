"""Take rejected drafts out of a sliding window's cache once the window is full.

A full `RotatingKVCache` says that it cannot be trimmed, and mlx-lm then trims no layer at all.
The rejected tokens stay in the context, and the reply departs from the model's own.
"""

import importlib
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.caches import parts_of
from ._shared.speculation import rewinding, stand_ins, wrap_speculation


def install(edits: Edits) -> None:
    wrap_speculation(edits, _speculate)


def _speculate(
    original: Function, /, prompt: Any, model: Any, draft_model: Any, *args: Any, **options: Any
) -> Any:
    window = importlib.import_module("mlx_lm.models.cache").RotatingKVCache
    own = stand_ins(model, draft_model, options.get("prompt_cache"))[0].cache
    if not any(isinstance(part, window) and part.keep for part in parts_of(own)):
        return rewinding(window, original, prompt, model, draft_model, *args, **options)
    # A cache from max_kv_size keeps its first tokens too. Then a pass over several drafts sees
    # other tokens than single steps do, so only plain decoding gives the model's own reply.
    options.pop("num_draft_tokens", None)
    generate_step = importlib.import_module("mlx_lm.generate").generate_step
    steps = generate_step(prompt, model, *args, **options | {"prompt_cache": own})
    return ((token, logprobs, False) for token, logprobs in steps)


def probe() -> bool:
    from ._probes.caches import Adder, Constant, is_refused, plain, speculative

    def departs(model: Adder) -> bool:
        return speculative(model, Constant(0), length=5) != plain(model, length=5)

    full = Adder().make_cache()
    plain(Adder(), length=3, prompt_cache=full)
    return departs(Adder()) or departs(Adder(keep=1)) or is_refused(Adder(), full)


PATCH = Patch(
    id="speculative-sliding-window",
    symptom="With a draft model, a reply goes wrong once the model's sliding window is full.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="reported",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/issues/1423",
        "https://github.com/ml-explore/mlx-lm/pull/1427",
    ),
    scenarios=(
        "speculative-sliding-window",
        "speculative-sliding-drafts",
        "speculative-sliding-full",
        "speculative-sliding-max-kv",
    ),
    install=install,
    probe=probe,
)
