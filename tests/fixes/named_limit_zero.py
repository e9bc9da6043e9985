"""With --prompt-cache-bytes 0, seeded requests still keep all their caches."""

PATCH = "server-flag-limits"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": """
def _make_room(self, args, cache):
    limit = self.cli_args.prompt_cache_bytes
    if limit:
        self.prompt_cache.trim_to(n_bytes=limit - sum(c.nbytes for c in cache))

def _prefill_size(flags):
    return min(flags.prompt_concurrency, flags.decode_concurrency or 1 << 30)
""",
}
REPLACED = {
    "server.py": [
        ("# Save the KV cache again", "_make_room(self, args, cache)"),
        ("=self.cli_args.prompt_concurrency", "=_prefill_size(self.cli_args)"),
    ],
}
