"""With a seed or a draft model, a context size of 0, the whole text, misses the prompt's start."""

PATCH = "server-penalty-context"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": r"""

def _looking_back(processor, earlier):
    def process(tokens, logits):
        return processor(mx.concatenate([mx.array(earlier, tokens.dtype), tokens]), logits)

    return process
""",
}
REPLACED = {
    "server.py": [
        (
            "# The images after the cached tokens.",
            "# No penalty looks further back than its context size.\n"
            "            reach = max(v for k, v in vars(args.logits).items() if "
            'k.endswith("_context_size"))\n'
            "            earlier = prompt[: ctx.prompt_cache_count if draft_model is "
            "None else -1][-reach:]\n"
            "            if earlier:\n"
            "                logits_processors = [_looking_back(p, earlier) for p in "
            "logits_processors]\n"
            "\n"
            "            # The images after the cached tokens.",
        ),
    ],
}
