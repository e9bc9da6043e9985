"""A reply that makes a tool call and then ends in "a<" still loses the "<"."""

PATCH = "server-held-back-text"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "server.py": [
        (
            'if gen.finish_reason == "stop":',
            'in_call = made_tool_call or prev_state == "tool"\n'
            '                at_eos = gen.finish_reason == "stop" and gen.token in'
            " ctx.eos_token_ids\n"
            '                if gen.finish_reason == "stop" and (in_call or not at_eos):',
        ),
        (
            'elif gen.finish_reason == "length":',
            "elif gen.finish_reason is not None:",
        ),
        (
            "    _should_stop: bool = False\n",
            "    _should_stop: bool = False\n    eos_token_ids: Tuple[int, ...] = ()\n",
        ),
        (
            "prompt_cache_count=prompt_cache_count,",
            "prompt_cache_count=prompt_cache_count,\n"
            "                        eos_token_ids=tuple(current_tokenizer.eos_token_ids),",
        ),
        (
            "has_thinking=tokenizer.has_thinking,",
            "has_thinking=tokenizer.has_thinking,\n"
            "                eos_token_ids=tuple(tokenizer.eos_token_ids),",
        ),
    ],
}
