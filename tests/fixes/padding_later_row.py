"""With jamba, the second of two prompts still takes in padding if it is the shorter."""

PATCH = "padding-jamba"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "generate.py": """
from .models.cache import ArraysCache

def _prompt_unpadded(self, tokens, prompt=PromptProcessingBatch.prompt):
    lengths = [len(each) for each in tokens]
    layers = [c for layer in self.prompt_cache for c in getattr(layer, "caches", [layer])]
    if not any(isinstance(c, ArraysCache) for c in layers) or lengths[0] == max(lengths):
        return prompt(self, tokens)
    merged = []
    for row, own in enumerate(tokens):
        alone = self._copy()
        alone.filter([row])
        prompt(alone, [own])
        merged = _extend_cache(merged, alone.prompt_cache)
    self.prompt_cache = merged
PromptProcessingBatch.prompt = _prompt_unpadded
""",
}
