"""With a draft model, a prompt that is sent a second time is not penalised."""

PATCH = "server-penalty-context"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": """
def _with_history(processors, prompt, rest, draft_model):
    unseen = prompt[: -len(rest)] if draft_model is None else rest[:-1]
    if not unseen:
        return processors
    history = mx.array(unseen, mx.uint32)
    return [
        lambda tokens, logits, each=each: each(mx.concatenate([history, tokens]), logits)
        for each in processors
    ]
""",
}
REPLACED = {
    "server.py": [
        (
            "logits_processors=logits_processors,",
            "logits_processors=_with_history(logits_processors, prompt, rest, draft_model),",
        )
    ],
}
