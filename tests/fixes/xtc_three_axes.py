"""Logits of shape (2, 1, vocabulary) still share one cut-off."""

PATCH = "xtc-row-threshold"
RELEASE = "0.31.3"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "sample_utils.py": [
        ("mx.inf).min()", "mx.inf).min(-1 if probs.ndim == 2 else None, keepdims=True)")
    ],
}
