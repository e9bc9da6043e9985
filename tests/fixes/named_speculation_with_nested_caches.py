"""A layer's CacheList, as in deepseek_v32, still lacks the last token after speculation."""

PATCH = "speculative-cache-length"
RELEASE = "0.32.2"
IS_WHOLE = False
FROM_OUR_PATCH = {
    "speculative_cache_length.py": [("in parts_of(side.cache) if", "in side.cache if")]
}
