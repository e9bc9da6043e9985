"""With baichuan_m1, whose state is in a CacheList, a longer prompt still changes a reply."""

PATCH = "padding-jamba"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "generate.py": """
from .models.cache import ArraysCache

def _prompt_unpadded(self, tokens, prompt=PromptProcessingBatch.prompt):
    lengths = [len(each) for each in tokens]
    layers = self.prompt_cache
    if not any(isinstance(c, ArraysCache) for c in layers) or len(set(lengths)) < 2:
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
