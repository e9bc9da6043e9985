"""With one key head and several query heads, a batch of two still raises."""

PATCH = "gemma2-batch-mask"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "models/gemma2.py": """
def _attend_by_row(self, x, mask=None, cache=None, attend=Attention.__call__):
    if 1 < self.n_kv_heads < self.n_heads and mask is not None and mask.ndim == 4:
        mask = mx.expand_dims(mask, 1)
    return attend(self, x, mask, cache)
Attention.__call__ = _attend_by_row
""",
}
