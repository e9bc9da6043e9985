"""With top_logprobs and no `logprobs: true`, each entry still names the likeliest token."""

PATCH = "server-logprobs-token"
RELEASE = "0.32.2"
IS_WHOLE = False
FROM_OUR_PATCH = {
    "server_logprobs_token.py": [
        ("if reply.arguments.top_logprobs > 0 else", "if reply.arguments.logprobs else")
    ]
}
