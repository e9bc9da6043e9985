"""With a draft model, or a seed and a cached prompt, only the last of two penalties is applied."""

PATCH = "server-penalty-context"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "server.py": [
        (
            "# The images after the cached tokens.",
            "# Show the penalties the part of the prompt that the generator will not.\n"
            "            hidden = prompt[: ctx.prompt_cache_count if draft_model is "
            "None else -1]\n"
            "            if hidden:\n"
            "                lead = mx.array(hidden)\n"
            "                for i in range(bool(args.logits.logit_bias), "
            "len(logits_processors)):\n"
            "                    penalty = logits_processors[i]\n"
            "                    logits_processors[i] = lambda seen, logits: penalty(\n"
            "                        mx.concatenate([lead.astype(seen.dtype), seen]), logits\n"
            "                    )\n"
            "\n"
            "            # The images after the cached tokens.",
        ),
    ],
}
