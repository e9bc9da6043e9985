"""With the stop "\\n\\nUser:", a reply that ends in a newline still loses that newline."""

PATCH = "server-held-back-text"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "server.py": [
        (
            '                if gen.finish_reason == "stop":',
            "                end_tokens = "
            "self.response_generator.model_provider.tokenizer.eos_token_ids\n"
            '                if gen.finish_reason == "stop" and gen.token in end_tokens:\n'
            "                    # No stop string matched, so what was held back "
            "is part of the reply.\n"
            "                    sm_state, segments = TextStateMachine.split(sm_state, gen.text)\n"
            "                    sm_state, held, current_state = "
            "TextStateMachine.flush(sm_state)\n"
            "                    if held.strip():\n"
            "                        segments.append((current_state, held))\n"
            '                elif gen.finish_reason == "stop":',
        ),
    ],
}
