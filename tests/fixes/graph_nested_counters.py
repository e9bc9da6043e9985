"""With falcon_h1 and prompts of 1 and 12 tokens, counters inside a CacheList still grow."""

PATCH = "recurrent-graph-growth"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "generate.py": """
def _step_and_settle(self, step=GenerationBatch._step):
    result = step(self)
    names = ("offset", "lengths", "left_padding")
    mx.async_eval([getattr(c, name, None) for c in self.prompt_cache for name in names])
    return result
GenerationBatch._step = _step_and_settle
""",
}
