"""Prompts in several segments, as with a system message, still pad a recurrent model's state."""

PATCH = "padding-jamba"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "generate.py": r"""

def _has_recurrent_state(caches):
    return any(
        isinstance(c, ArraysCache) or _has_recurrent_state(getattr(c, "caches", ()))
        for c in caches
    )
""",
}
REPLACED = {
    "generate.py": [
        (
            "    QuantizedKVCache,",
            "    ArraysCache,\n    QuantizedKVCache,",
        ),
        (
            "        # Extract the next prompts input",
            "        # Padding would enter a recurrent state, so go only as far as the shortest\n"
            "        # prompt. Its last token is left for generation.\n"
            "        step_size = self.prefill_step_size\n"
            "        if _has_recurrent_state(self._prompt_batch.prompt_cache):\n"
            "            for _, done, total in self._currently_processing:\n"
            "                step_size = min(step_size, total - done - 1)\n"
            "\n"
            "        # Extract the next prompts input",
        ),
        (
            "len(segments[0]), self.prefill_step_size)",
            "len(segments[0]), step_size)",
        ),
    ],
}
