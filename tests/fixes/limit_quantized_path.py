"""With --kv-bits 8 and no seed, --prompt-cache-bytes 1 is still ignored."""

PATCH = "server-flag-limits"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": """
def _make_room(self, args, cache):
    limit = self.cli_args.prompt_cache_bytes
    if limit is not None and (args.seed is not None or not self.model_provider.is_batchable):
        self.prompt_cache.trim_to(n_bytes=limit - sum(c.nbytes for c in cache))

def _prefill_size(flags):
    return min(flags.prompt_concurrency, max(flags.decode_concurrency, 1))
""",
}
REPLACED = {
    "server.py": [
        ("# Save the KV cache again", "_make_room(self, args, cache)"),
        ("=self.cli_args.prompt_concurrency", "=_prefill_size(self.cli_args)"),
    ],
}
