"""If a sliding window is full, an exact hit is not trimmed, and its last token is fed twice."""

PATCH = "server-exact-cache-hit"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": r"""

def _fetch_with_input(store, model_key, tokens):
    # The first logits need at least one token that is not in the cache.
    cache, rest = store.fetch_nearest_cache(model_key, tokens)
    if cache is None or len(rest) > 0:
        return cache, rest
    layers = [part for c in cache for part in getattr(c, "caches", [c])]
    if not all(hasattr(c, "trim") for c in layers):
        # A recurrent state cannot go back.
        return None, tokens
    trim_prompt_cache(cache, 1)
    return cache, tokens[-1:]
""",
}
REPLACED = {
    "server.py": [
        (
            "import LRUPromptCache, make_prompt_cache",
            "import LRUPromptCache, make_prompt_cache, trim_prompt_cache",
        ),
        (
            "self.prompt_cache.fetch_nearest_cache(\n                        current",
            "_fetch_with_input(\n                        self.prompt_cache, current",
        ),
        (
            "self.prompt_cache.fetch_nearest_cache(\n                self.",
            "_fetch_with_input(\n                self.prompt_cache, self.",
        ),
    ],
}
