"""The reply "k<" still loses the "<" if the model ends it with its second end token."""

PATCH = "server-held-back-text"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": """
def _keeps_held_text(handler, gen, state):
    tokenizer = handler.response_generator.model_provider.tokenizer
    return gen.token == tokenizer.eos_token_id and state != "tool"
""",
}
REPLACED = {
    "server.py": [
        (
            'if gen.finish_reason == "stop":',
            'if gen.finish_reason == "stop" and not _keeps_held_text(self, gen, sm_state[0]):',
        ),
        ('elif gen.finish_reason == "length":', "elif gen.finish_reason is not None:"),
    ],
}
