"""If a reply ends on token 0, the end token of some models, the cache still lacks it."""

PATCH = "speculative-cache-length"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "generate.py": [
        (
            "[: len(model.layers)]",
            "[: len(make_prompt_cache(model))]",
        ),
        (
            "[len(model.layers) :]",
            "[len(model_cache) :]",
        ),
        (
            "        ntoks = 0\n",
            "        unfed = draft_unfed = None\n        ntoks = 0\n",
        ),
        (
            "yield tn,",
            "# The draft has not been given its own last token.\n"
            "                    unfed, draft_unfed = None, [tn] if n == num_draft else []\n"
            "                    yield tn,",
        ),
        (
            "yield tokens[n],",
            "unfed = tokens[n]\n"
            "                    draft_unfed = draft_tokens[-1:] if n == num_draft else []\n"
            "                    draft_unfed = draft_unfed if num_draft else "
            "prompt[-1:].tolist() + told\n"
            "                    told.append(unfed)\n"
            "                    yield tokens[n],",
        ),
        (
            "# Set these so the finally",
            "told = []\n        # Set these so the finally",
        ),
        (
            "finally:\n            _rewind_cache(num_draft, n)",
            "finally:\n"
            "            _rewind_cache(num_draft, n)\n"
            "            if prompt_cache is not None and draft_unfed is not None and "
            "not sys.is_finalizing():\n"
            "                if unfed:\n"
            "                    model(mx.array([[unfed]]), cache=model_cache)\n"
            "                    draft_unfed.append(unfed)\n"
            "                if draft_unfed:\n"
            "                    draft_model(mx.array([draft_unfed]), cache=draft_cache)\n"
            "                mx.eval([c.state for c in model_cache + draft_cache])\n"
            "            if isinstance(prompt_cache, list):\n"
            "                # Quantization has put new caches into the two halves.\n"
            "                prompt_cache[:] = model_cache + draft_cache",
        ),
    ],
}
