"""With a seed or a draft model, a negative presence penalty still misses the prompt."""

PATCH = "server-penalty-context"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": r"""

def _with_history(processors, args, history):
    # history: the prompt's tokens that the generator will not show to its processors.
    options = args.logits
    penalties = (options.repetition_penalty, options.presence_penalty, options.frequency_penalty)
    if not history or not any(p > 0 for p in penalties):
        return processors
    head = mx.array(history)

    def extend(processor):
        return lambda tokens, logits: processor(
            mx.concatenate([head.astype(tokens.dtype), tokens]), logits
        )

    return [extend(p) for p in processors]
""",
}
REPLACED = {
    "server.py": [
        (
            "            # The images after the cached tokens.",
            "            unseen = ctx.prompt_cache_count if draft_model is None "
            "else len(prompt) - 1\n"
            "            logits_processors = _with_history(logits_processors, "
            "args, prompt[:unseen])\n"
            "\n"
            "            # The images after the cached tokens.",
        ),
    ],
}
