"""Take rejected drafts out of a sliding window's cache once the window is full.

A full `RotatingKVCache` says that it cannot be trimmed, and mlx-lm then trims no layer at all.
The rejected tokens stay in the context, and the reply departs from the model's own.
"""

import importlib
from functools import partial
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
        options["on_rescue"] = partial(PATCH.note_change, "rejected drafts left a full window")
        return rewinding(window, original, prompt, model, draft_model, *args, **options)
    # A cache from max_kv_size keeps its first tokens too. Then a pass over several drafts sees
    # other tokens than single steps do, so only plain decoding gives the model's own reply.
    PATCH.note_change("a cache from max_kv_size was decoded without the draft")
    options.pop("num_draft_tokens", None)
    generate_step = importlib.import_module("mlx_lm.generate").generate_step
    steps = generate_step(prompt, model, *args, **options | {"prompt_cache": own})
    return ((token, logprobs, False) for token, logprobs in steps)


def probe() -> bool:
    from ._probes.caches import Adder, Constant, is_refused, plain, speculative

    def departs(model: Adder, draft: Any, drafts: int, prompt: list[int]) -> bool:
        caches = model.make_cache() + draft.make_cache()
        found = speculative(model, draft, 6, prompt, num_draft_tokens=drafts, prompt_cache=caches)
        keeps_drafts = any(cache.offset > len(prompt) + 6 for cache in caches)
        return keeps_drafts or found != plain(model, 6, prompt)

    cases = [
        (Adder(layers=2), Constant(0), 2, [1]),
        (Adder(window=6), Constant(0), 5, [1, 2]),
        (Adder(), Adder(errs=True), 1, [1, 2, 3, 4, 5]),
        (Adder(), Adder(errs=True), 5, [2]),
        (Adder(keep=1), Constant(0), 2, [1]),
        (Adder(keep=1), Adder(keep=1), 3, [1, 2, 3, 4, 5]),
    ]

    def departs_in_a_second_turn() -> bool:
        """The window has room for the turn alone, and not for what the cache holds too."""
        model, draft = Adder(window=12), Constant(0)
        caches = [model.make_cache(), draft.make_cache()]
        for owner, cache in zip((model, draft), caches, strict=True):
            plain(owner, 0, [1] * 9, prompt_cache=cache)
        found = speculative(model, draft, 6, prompt_cache=caches[0] + caches[1])
        return found != plain(model, 6, [1] * 10)

    def keeps_unused_drafts() -> bool:
        """The draft is always right, and the caller stops within a round."""
        caches = Adder().make_cache() + Adder().make_cache()
        speculative(
            Adder(), Adder(), 4, [1, 2, 3], spare=9, num_draft_tokens=5, prompt_cache=caches
        )
        return bool(caches[0].offset > 3 + 4)

    full = Adder().make_cache()
    plain(Adder(), length=3, prompt_cache=full)
    return (
        any(departs(*case) for case in cases)
        or speculative(Adder(), Constant(0), 6) != plain(Adder(), 6)
        or is_refused(Adder(), full)
        or departs_in_a_second_turn()
        or keeps_unused_drafts()
    )


PATCH = Patch(
    id="speculative-sliding-window",
    kind="wrong",
    needed_by="with a draft model",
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
    counts=True,
)
