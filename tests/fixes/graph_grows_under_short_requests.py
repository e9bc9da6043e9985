"""In a batch that short, overlapping requests keep alive, the counters' graph still grows."""

PATCH = "recurrent-graph-growth"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "generate.py": [
        (
            "        keep = []\n        responses = []",
            "        # Now and then, settle the counters that the model may never read.\n"
            "        if (max(self._num_tokens) + 1) % 16 == 0:\n"
            "            layers = [p for c in self.prompt_cache for p in getattr(c, "
            '"caches", [c])]\n'
            '            names = ("lengths", "left_padding", "offset")\n'
            "            mx.async_eval([getattr(p, name, None) for p in layers for "
            "name in names])\n"
            "\n"
            "        keep = []\n"
            "        responses = []",
        ),
    ],
}
