"""While the batch is full, at completion_batch_size, the counters' lazy graph still grows."""

PATCH = "recurrent-graph-growth"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "generate.py": r"""

def _lazy_counters(caches):
    for c in caches:
        yield from _lazy_counters(getattr(c, "caches", ()))
        for key in ("offset", "left_padding", "lengths"):
            if isinstance(value := getattr(c, key, None), mx.array):
                yield value
""",
}
REPLACED = {
    "generate.py": [
        (
            "# Check if we have sequences and",
            "# The model reads the counters of one layer only. Keep the others from piling up.\n"
            "        mx.async_eval(list(_lazy_counters(self._generation_batch.prompt_cache)))\n"
            "\n"
            "        # Check if we have sequences and",
        ),
    ],
}
