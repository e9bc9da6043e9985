"""Leave the whole reply in the prompt cache after speculative decoding, as plain decoding does.

mlx-lm never feeds in a last token that did not come from the draft. The server stores the cache
under the whole reply all the same, so the next turn goes on without that token. If the cache is
quantized on the way, the caller's list does not get the new one, and lacks far more.
"""

import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import product
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.caches import parts_of
from ._shared.speculation import StandIn, stand_ins, wrap_speculation


def install(edits: Edits) -> None:
    wrap_speculation(edits, _speculate)


def _speculate(
    original: Function, /, prompt: Any, model: Any, draft_model: Any, *args: Any, **options: Any
) -> Any:
    if (given := options.get("prompt_cache")) is None:
        return original(prompt, model, draft_model, *args, **options)
    sides = stand_ins(model, draft_model, given)
    was_missplit = len(sides[0].cache) != len(getattr(model, "layers", ()))
    steps = original(prompt, *sides, *args, **options)
    return _completing(steps, prompt, sides, given, was_missplit)


def _completing(
    steps: Any, prompt: Any, sides: tuple[StandIn, StandIn], given: Sequence[Any], is_changed: bool
) -> Iterator[Any]:
    starts, reply = [*map(_length_of, sides)], []
    with closing(steps):
        for step in steps:
            reply.append(step[0])
            lengths = [*map(_length_of, sides)]
            try:
                yield step
            except GeneratorExit:
                # A caller that stops early, as at a stop word, needs a whole cache too. But if
                # the cache has changed since the last step, the caller has already reused it.
                if sys.is_finalizing() or lengths != [*map(_length_of, sides)]:
                    return  # No witness: the cache stays as mlx-lm left it.
                break
    tokens = prompt.tolist() + reply
    for side, start in zip(sides, starts, strict=True):
        if start is not None and (length := _length_of(side)) is not None:
            lacking = tokens[length - start :]
            _feed(side, lacking)
            is_changed |= bool(lacking)
    if isinstance(given, list):
        layers = sides[0].cache + sides[1].cache
        is_changed |= [*map(id, given)] != [*map(id, layers)]
        given[:] = layers
    if is_changed:
        PATCH.note_change("a prompt cache was completed after speculative decoding")


def _length_of(side: StandIn) -> int | None:
    """None for a purely recurrent model, whose cache does not count."""
    return next((part.offset for part in parts_of(side.cache) if hasattr(part, "offset")), None)


def _feed(side: StandIn, tokens: list[int]) -> None:
    if tokens:
        mx = importlib.import_module("mlx.core")
        side(mx.array([tokens]), cache=side.cache)
        mx.eval([layer.state for layer in side.cache])


def probe() -> bool:
    from ._probes.caches import Constant, plain, speculative

    def is_short(
        length: int,
        drafted: int = 1,
        layers: int = 1,
        warm: int = 0,
        is_nested: bool = False,
        **options: Any,
    ) -> bool:
        model, draft = Constant(0, layers, is_nested), Constant(drafted, 1, is_nested)
        cache = model.make_cache() + draft.make_cache()
        for each in cache if warm else ():
            plain(model, 0, [1] * warm, prompt_cache=[each])
        speculative(model, draft, length, prompt_cache=cache, **options)
        return [each.offset for each in parts_of(cache)] != [warm + 1 + length] * 2

    # The draft is always wrong or always right, and the caller stops early or at the limit.
    endings = product([1, 2, 3], [0, 1], [0, 3])
    return (
        any(is_short(length, drafted, spare=spare) for length, drafted, spare in endings)
        or is_short(2, layers=2)
        or is_short(2, warm=3)
        or is_short(2, is_nested=True)
        or is_short(2, num_draft_tokens=0)
        or any(is_short(3, kv_bits=8, quantized_kv_start=start) for start in (0, 3))
    )


PATCH = Patch(
    id="speculative-cache-length",
    kind="wrong",
    needed_by="with a draft model",
    symptom="After speculative decoding, the next turn goes on from a cache that lacks a token.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="unreported",
    upstream_links=(),
    scenarios=(
        "speculative-cache-length",
        "speculative-cache-stopped",
        "speculative-cache-quantized",
        "speculative-cache-split",
    ),
    install=install,
    probe=probe,
    counts=True,
)
