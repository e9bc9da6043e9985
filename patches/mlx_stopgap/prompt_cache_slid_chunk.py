"""Do not trim a chunked cache back to tokens that it has dropped.

`ChunkedKVCache` (llama4) keeps only its last chunk, yet always says that it can be trimmed. A
prompt that shares the start of a longer, stored one then gets a cache of other tokens. With this
patch such a prompt is processed anew.
"""

import importlib
from functools import partial
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.speculation import rewinding, wrap_speculation


def install(edits: Edits) -> None:
    caches = importlib.import_module("mlx_lm.models.cache")

    def trim_if_exact(original: Function, /, cache: list[Any], num_tokens: int) -> Any:
        """Still trim by a few tokens where the cache has them, as speculation needs."""
        slid = [c for c in cache if isinstance(c, caches.ChunkedKVCache) and not c.is_trimmable()]
        if not slid:
            return original(cache, num_tokens)
        others_can = all(each.is_trimmable() for each in cache if each not in slid)
        is_exact = others_can and all(_holds_chunk_at(c, c.offset - num_tokens) for c in slid)
        # No witness: it trims as mlx-lm would have.
        return min(each.trim(num_tokens) for each in cache) if is_exact else 0

    edits.wrap_method(caches.ChunkedKVCache, "is_trimmable", _until_it_slides)
    edits.wrap_function(caches.trim_prompt_cache, trim_if_exact)
    # Without this, mlx-lm would refuse to speculate from a cache that is no longer trimmable.
    wrap_speculation(edits, partial(rewinding, caches.ChunkedKVCache))


def _until_it_slides(original: Function, cache: Any) -> bool:
    return not cache.start_position and original(cache)


def _holds_chunk_at(cache: Any, position: int) -> bool:
    return bool(position - position % cache.chunk_size >= cache.start_position)


def probe() -> bool:
    from ._probes.caches import Constant, is_refused, speculative

    mx = importlib.import_module("mlx.core")
    caches = importlib.import_module("mlx_lm.models.cache")

    def is_spoiled_by_trimming(length: int, count: int) -> bool:
        cache = caches.ChunkedKVCache(4)
        cache.update_and_fetch(mx.zeros((1, 1, length, 1)), mx.zeros((1, 1, length, 1)))
        cache.maybe_trim_front()
        is_promised = caches.can_trim_prompt_cache([cache])
        caches.trim_prompt_cache([cache], count)
        if cache.offset == length and not is_promised:
            return False
        return cache.offset != length - count or not _holds_chunk_at(cache, cache.offset)

    def slid() -> Any:
        cache = caches.ChunkedKVCache(256)
        Constant(1)(mx.ones((1, 512)), [cache])
        cache.maybe_trim_front()
        return cache

    def keeps_rejected_drafts() -> bool:
        cache = caches.ChunkedKVCache(4)
        cache.step = 1
        speculative(Constant(1), Constant(0), 6, prompt_cache=[cache, caches.KVCache()])
        return bool(cache.offset > 7)

    trims = [(length, count) for length in (5, 7, 8, 10) for count in range(1, length)]
    return (
        any(is_spoiled_by_trimming(*each) for each in trims)
        or is_refused(Constant(1), [slid()])
        or keeps_rejected_drafts()
    )


PATCH = Patch(
    id="prompt-cache-slid-chunk",
    kind="wrong",
    needed_by="llama4",
    symptom="With llama4, a prompt that shares the start of a long earlier one gets a wrong cache.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="reported",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/issues/1494",
        "https://github.com/ml-explore/mlx-lm/pull/1503",
    ),
    scenarios=(
        "prompt-cache-slid-chunk",
        "prompt-cache-slid-trim",
        "prompt-cache-exact-trim",
        "speculative-slid-chunk",
    ),
    install=install,
    probe=probe,
)
