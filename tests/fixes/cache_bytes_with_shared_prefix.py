"""Seeded requests that share a cached prefix, as a system prompt, exceed --prompt-cache-bytes."""

PATCH = "server-flag-limits"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "server.py": [
        (
            "# Save the KV cache again",
            "# A cache that went on from a stored one takes its place. A new one needs room.\n"
            "            allowed = self.cli_args.prompt_cache_bytes\n"
            "            if allowed is not None:\n"
            "                size = sum(c.nbytes for c in cache)\n"
            "                if ctx.prompt_cache_count == 0 or size > allowed:\n"
            "                    self.prompt_cache.trim_to(n_bytes=allowed - size)\n"
            "\n"
            "            # Save the KV cache again",
        ),
        (
            "self.cli_args.prompt_concurrency,",
            "min(\n"
            "                            self.cli_args.decode_concurrency or 1,\n"
            "                            self.cli_args.prompt_concurrency,\n"
            "                        ),",
        ),
    ],
}
