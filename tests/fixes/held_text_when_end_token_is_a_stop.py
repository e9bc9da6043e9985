"""If the stops name the end token, as "<|im_end|>" often does, "k<" still loses the "<"."""

PATCH = "server-held-back-text"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "server.py": [
        (
            "# Variables to save the",
            "encode = self.response_generator.model_provider.tokenizer.encode\n"
            "        stop_ids = [encode(word, add_special_tokens=False) for word in "
            "stop_words if word]\n"
            "\n"
            "        # Variables to save the",
        ),
        (
            'if gen.finish_reason == "stop":',
            "# What is held back may go only if it is part of one of the request's stops.\n"
            '                if gen.finish_reason == "stop" and any(\n'
            "                    [*tokens, gen.token][-len(ids) :] == ids for ids in stop_ids\n"
            "                ):",
        ),
        (
            'gen.finish_reason == "length":',
            "gen.finish_reason:",
        ),
    ],
}
