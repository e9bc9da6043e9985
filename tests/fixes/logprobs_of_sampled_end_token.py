"""If an end token that is not the likeliest is sampled, its entry still names the likeliest."""

PATCH = "server-logprobs-token"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "server.py": [
        (
            "                    top_tokens.append(gen.top_tokens)",
            "                    top_tokens.append(gen.top_tokens)\n"
            "                    vocab = self.response_generator.model_provider.tokenizer\n"
            "                    if gen.token not in vocab.eos_token_ids:\n"
            "                        piece = vocab.convert_ids_to_tokens([gen.token])[0]\n"
            "                        sampled.append(dict(id=gen.token, "
            "token=piece, logprob=gen.logprob))",
        ),
        (
            "        top_tokens = []",
            "        top_tokens = []\n        sampled = []",
        ),
        (
            "                if logging.getLogger().isEnabledFor(logging.DEBUG):\n"
            "                    response_debug",
            "                if sampled:\n"
            "                    for entry, chosen in "
            'zip(resp["choices"][0]["logprobs"]["content"], sampled):\n'
            "                        entry.update(chosen)\n"
            "                if logging.getLogger().isEnabledFor(logging.DEBUG):\n"
            "                    response_debug",
        ),
    ],
}
