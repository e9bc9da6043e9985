"""If only a cache's first layer can be trimmed, an exact hit feeds its last token twice."""

PATCH = "server-exact-cache-hit"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "server.py": [
        (
            "cache, rest = self.prompt_cache.fetch_nearest_cache(\n"
            "                        current_model_key",
            "cache, rest = self.prompt_cache.fetch_for_generation(\n"
            "                        current_model_key",
        ),
        (
            "fetch_nearest_cache(\n                self.model_provider",
            "fetch_for_generation(\n                self.model_provider",
        ),
    ],
    "models/cache.py": [
        (
            "    def fetch_nearest_cache(",
            "    def fetch_for_generation(self, model: Any, tokens: List[int]):\n"
            "        # Generation needs one token to compute the first logits from.\n"
            "        cache, rest = self.fetch_nearest_cache(model, tokens)\n"
            "        if cache is None or rest:\n"
            "            return cache, rest\n"
            "        if cache[0].is_trimmable():\n"
            "            trim_prompt_cache(cache, 1)\n"
            "            return cache, tokens[-1:]\n"
            "        return None, tokens\n"
            "\n"
            "    def fetch_nearest_cache(",
        ),
    ],
}
