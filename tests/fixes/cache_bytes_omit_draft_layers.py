"""With a draft model, caches still exceed --prompt-cache-bytes by the newest one's draft part."""

PATCH = "server-flag-limits"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "server.py": [
        (
            "            # Save the KV cache again",
            "            if (budget := self.cli_args.prompt_cache_bytes) is not None:\n"
            "                needed = sum(c.nbytes for _, c in zip(model.layers, cache))\n"
            "                self.prompt_cache.trim_to(n_bytes=budget - needed)\n"
            "\n"
            "            # Save the KV cache again",
        ),
        (
            "=self.cli_args.prompt_concurrency,",
            "=min(\n"
            "                            self.cli_args.prompt_concurrency,\n"
            "                            max(1, self.cli_args.decode_concurrency),\n"
            "                        ),",
        ),
    ],
}
