"""With a recurrent model, prompts of middle, long and short length get each other's state."""

PATCH = "padding-jamba"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "generate.py": r"""

def _keeps_state(cache):
    return any(isinstance(p, ArraysCache) for c in cache for p in getattr(c, "caches", [c]))
""",
}
REPLACED = {
    "generate.py": [
        (
            "    QuantizedKVCache,",
            "    ArraysCache,\n    QuantizedKVCache,",
        ),
        (
            "# Add the tokens to the self.tokens so",
            "if len(set(map(len, tokens))) > 1 and _keeps_state(self.prompt_cache):\n"
            "            # Padding would enter the state. Take the lengths one by "
            "one, shortest first.\n"
            "            ranked, joined = [], []\n"
            "            for size in sorted(set(map(len, tokens))):\n"
            "                rows = [i for i, t in enumerate(tokens) if len(t) == size]\n"
            "                group = self._copy()\n"
            "                group.filter(rows)\n"
            "                group.prompt([tokens[i] for i in rows])\n"
            "                joined = _extend_cache(joined, group.prompt_cache)\n"
            "                ranked += rows\n"
            "            for c in joined:\n"
            "                c.filter(ranked)\n"
            "            self.prompt_cache = joined\n"
            "            return\n"
            "\n"
            "        # Add the tokens to the self.tokens so",
        ),
    ],
}
