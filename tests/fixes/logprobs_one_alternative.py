"""With top_logprobs 1 and temperature 1, each entry still names the likeliest token."""

PATCH = "server-logprobs-token"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": """
class _TopTokens(tuple):
    chosen = None

def _top_tokens_of(gen, tokenizer):
    top = gen.top_tokens
    if len(top) > 1:
        top = _TopTokens(top)
        text = tokenizer.convert_ids_to_tokens([gen.token])[0]
        top.chosen = dict(id=gen.token, token=text, logprob=gen.logprob)
    return top
""",
}
REPLACED = {
    "server.py": [
        (
            "top_tokens.append(gen.top_tokens)",
            "top_tokens.append(_top_tokens_of(gen, served.tokenizer))",
        ),
        (
            "        top_tokens = []\n",
            "        top_tokens = []\n        served = self.response_generator.model_provider\n",
        ),
        ("dict(i[0], top_logprobs=i)", 'dict(getattr(i, "chosen", None) or i[0], top_logprobs=i)'),
    ],
}
