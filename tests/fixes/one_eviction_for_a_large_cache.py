"""A long seeded request after short ones evicts only one, and exceeds --prompt-cache-bytes."""

PATCH = "server-flag-limits"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "server.py": [
        (
            "            # Save the KV cache again",
            "            # Make room for this cache.\n"
            "            max_bytes = self.cli_args.prompt_cache_bytes\n"
            "            incoming = sum(c.nbytes for c in cache)\n"
            "            if max_bytes is not None and self.prompt_cache.nbytes + "
            "incoming > max_bytes:\n"
            "                self.prompt_cache.trim_to(n_sequences=len(self.prompt_cache) - 1)\n"
            "\n"
            "            # Save the KV cache again",
        ),
        (
            "self.cli_args.prompt_concurrency,",
            "max(\n"
            "                            min(self.cli_args.prompt_concurrency, "
            "self.cli_args.decode_concurrency),\n"
            "                            1,\n"
            "                        ),",
        ),
    ],
}
