"""With --kv-bits, and neither a seed nor a draft model, penalties still miss the cached prompt."""

PATCH = "server-penalty-context"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": r"""

class _PrefixedProcessor:
    def __init__(self, processor, prefix):
        self.processor, self.prefix = processor, mx.array(prefix, mx.uint32)

    def __call__(self, tokens, logits):
        return self.processor(mx.concatenate([self.prefix, tokens.astype(mx.uint32)]), logits)
""",
}
REPLACED = {
    "server.py": [
        (
            "            # Process the prompt and generate tokens",
            "            # The part of the prompt that the generator does not pass "
            "to processors.\n"
            "            skipped = []\n"
            "            if draft_model is not None:\n"
            "                skipped = prompt[:-1]\n"
            "            elif args.seed is not None:\n"
            "                skipped = prompt[: ctx.prompt_cache_count]\n"
            "            if skipped:\n"
            "                logits_processors = [_PrefixedProcessor(p, skipped) "
            "for p in logits_processors]\n"
            "\n"
            "            # Process the prompt and generate tokens",
        ),
    ],
}
