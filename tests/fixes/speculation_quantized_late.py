"""With 4 prompt tokens and quantized_kv_start=6, the caller's cache lacks the reply's end."""

PATCH = "speculative-cache-length"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "generate.py": """
def _tokens_in(cache):
    parts = (c for layer in cache for c in getattr(layer, "caches", [layer]))
    return next((c.offset for c in parts if hasattr(c, "offset")), 0)

def _catch_up(model, cache, said, start):
    if missing := said[_tokens_in(cache) - start :]:
        model(mx.array(missing)[None], cache=cache)
        mx.eval([c.state for c in cache])
""",
}
REPLACED = {
    "generate.py": [
        ("prompt_cache[: len(model.layers)]", "prompt_cache[: len(make_prompt_cache(model))]"),
        ("prompt_cache[len(model.layers) :]", "prompt_cache[len(model_cache) :]"),
        (
            "    def _rewind_cache(",
            "    said = prompt.tolist()\n"
            "    starts = _tokens_in(model_cache), _tokens_in(draft_cache)\n"
            "\n"
            "    def _rewind_cache(",
        ),
        ("yield tn, lpn, True", "said.append(tn)\n                    yield tn, lpn, True"),
        (
            "yield tokens[n], logprobs[n], False",
            "said.append(tokens[n])\n                    yield tokens[n], logprobs[n], False",
        ),
        (
            "finally:\n            _rewind_cache(num_draft, n)",
            "finally:\n"
            "            _rewind_cache(num_draft, n)\n"
            "            if prompt_cache is not None:\n"
            "                _catch_up(model, model_cache, said, starts[0])\n"
            "                _catch_up(draft_model, draft_cache, said, starts[1])",
        ),
        (
            "y = _prefill(model, model_cache, y)",
            "y = _prefill(model, model_cache, y)\n"
            "        if isinstance(prompt_cache, list):\n"
            "            prompt_cache[:] = model_cache + draft_cache",
        ),
    ],
}
