"""If a reply ends inside a round of drafts, a full window's cache still keeps the unused ones."""

PATCH = "speculative-sliding-window"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "generate.py": r"""

def _is_window(c):
    return isinstance(c, RotatingKVCache)


def _drop_rejected(cache, n):
    # A write of several tokens leaves a window in temporal order, with n to spare.
    if n <= 0:
        return
    for c in cache:
        if _is_window(c):
            c.keys, c.values = c.keys[..., :-n, :], c.values[..., :-n, :]
            c.offset -= n
            c._idx = c.keys.shape[2]
        else:
            c.trim(n)
""",
}
REPLACED = {
    "generate.py": [
        (
            "    TokenBuffer,",
            "    RotatingKVCache,\n    TokenBuffer,",
        ),
        (
            "not can_trim_prompt_cache(model_cache):",
            "not can_trim_prompt_cache([c for c in model_cache if not _is_window(c)]):",
        ),
        (
            "                draft_tokens = _draft_generate(draft_y, num_draft)",
            "                draft_slides = any(map(_is_window, draft_cache))\n"
            "                if draft_slides:\n"
            "                    checkpoint = copy.deepcopy([c.state for c in draft_cache])\n"
            "                    draft_input = draft_y\n"
            "                draft_tokens = _draft_generate(draft_y, num_draft)",
        ),
        (
            "1)]\n                _rewind_cache(num_draft, n)",
            "1)]\n"
            "                _drop_rejected(model_cache, num_draft - n)\n"
            "                if not draft_slides:\n"
            "                    trim_prompt_cache(draft_cache, max(num_draft - n - 1, 0))\n"
            "                elif n < num_draft - 1:\n"
            "                    for c, state in zip(draft_cache, checkpoint):\n"
            "                        c.state = state\n"
            "                    kept = mx.array(draft_input.tolist() + draft_tokens[:n])\n"
            "                    draft_model(kept[None], cache=draft_cache)",
        ),
    ],
}
