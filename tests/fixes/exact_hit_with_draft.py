"""With a draft model, a prompt that equals an earlier one plus its reply still fails."""

PATCH = "server-exact-cache-hit"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": """
def _fetch_for_prefill(self, model_key, tokens):
    cache, rest = self.prompt_cache.fetch_nearest_cache(model_key, tokens)
    if rest or not tokens or len(cache) != len(make_prompt_cache(self.model_provider.model)):
        return cache, rest
    if not all(c.is_trimmable() for c in cache):
        return None, tokens
    for c in cache:
        c.trim(1)
    return cache, tokens[-1:]
ResponseGenerator._fetch_for_prefill = _fetch_for_prefill
""",
}
REPLACED = {
    "server.py": [
        (
            "self.prompt_cache.fetch_nearest_cache(\n                        current",
            "self._fetch_for_prefill(\n                        current",
        ),
        (
            "self.prompt_cache.fetch_nearest_cache(\n                self",
            "self._fetch_for_prefill(\n                self",
        ),
    ],
}
