"""A reply that ends in its reasoning, as "<think>a<" does, still loses the "<"."""

PATCH = "server-held-back-text"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": """
def _keeps_held_text(handler, gen, state):
    tokenizer = handler.response_generator.model_provider.tokenizer
    return gen.token in tokenizer.eos_token_ids and state == "normal"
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
