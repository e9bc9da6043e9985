"""With only one request in the batch, the counters' lazy graph still grows at each step."""

PATCH = "recurrent-graph-growth"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "generate.py": r"""

def _batch_bookkeeping(caches):
    arrays = []
    for c in caches:
        arrays += _batch_bookkeeping(getattr(c, "caches", ()))
        for name in ("offset", "lengths", "left_padding"):
            if isinstance(value := getattr(c, name, None), mx.array):
                arrays.append(value)
    return arrays
""",
}
REPLACED = {
    "generate.py": [
        (
            "        # Eval the current tokens and current logprobs.",
            "        # Padding and per-row offsets of a batch, which the model may never read.\n"
            "        if len(self.uids) > 1:\n"
            "            mx.async_eval(_batch_bookkeeping(self.prompt_cache))\n"
            "\n"
            "        # Eval the current tokens and current logprobs.",
        ),
    ],
}
