"""At temperature 0 an entry is still the first alternative, though those are not sorted."""

PATCH = "server-logprobs-token"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "server.py": [
        (
            "dict(i[0], top_logprobs=i) if i else {} for i in top_logprobs",
            "self._logprob_entry(*step)\n"
            "                    for step in zip(top_logprobs, tokens, token_logprobs)",
        ),
        (
            "if args.logprobs:",
            "if args.logprobs or args.top_logprobs > 0:",
        ),
        (
            "def generate_response(",
            "def _logprob_entry(self, top, token, logprob):\n"
            "        if self.temperature == 0:\n"
            "            # Greedy decoding takes the top token.\n"
            '            return {**top[0], "top_logprobs": top}\n'
            "        tokenizer = self.response_generator.model_provider.tokenizer\n"
            "        text = tokenizer.convert_ids_to_tokens([token])[0]\n"
            '        return {"id": token, "token": text, "logprob": logprob, '
            '"top_logprobs": top}\n'
            "\n"
            "    def generate_response(",
        ),
    ],
}
