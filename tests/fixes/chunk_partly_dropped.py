"""After 300 stored tokens in chunks of 256, a prompt that shares 6 gets a wrong cache."""

PATCH = "prompt-cache-slid-chunk"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "models/cache.py": """
ChunkedKVCache.is_trimmable = lambda self: self.start_position < self.chunk_size
""",
    "generate.py": """
from .models.cache import ChunkedKVCache

# Speculation takes back only its last few tokens, which a chunked cache still has.
def can_trim_prompt_cache(cache):
    return all(isinstance(c, ChunkedKVCache) or c.is_trimmable() for c in cache)

def trim_prompt_cache(cache, count):
    return min([c.trim(count) for c in cache], default=0) if can_trim_prompt_cache(cache) else 0
""",
}
