"""When token 0 is sampled, its entry still names the likeliest token."""

PATCH = "server-logprobs-token"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "server.py": [
        (
            "        if top_logprobs:",
            "        if top_logprobs:\n"
            "            vocab = self.response_generator.model_provider.tokenizer\n"
            "            entries = []\n"
            "            for top, token, logprob in zip_longest(\n"
            "                top_logprobs, tokens or (), token_logprobs\n"
            "            ):\n"
            "                entry = dict(top[0], top_logprobs=top) if top else {}\n"
            "                if top and token:\n"
            "                    (piece,) = vocab.convert_ids_to_tokens([token])\n"
            "                    entry.update(id=token, token=piece, logprob=logprob)\n"
            "                entries.append(entry)",
        ),
        (
            "[\n"
            "                    dict(i[0], top_logprobs=i) if i else {} for i in top_logprobs\n"
            "                ]",
            "entries",
        ),
        (
            "if args.logprobs:",
            "if args.logprobs or args.top_logprobs > 0:",
        ),
        (
            "from pathlib",
            "from itertools import zip_longest\nfrom pathlib",
        ),
    ],
}
