"""Where encode() puts a start token before the newline, XTC removes a likely newline."""

PATCH = "server-xtc-special-tokens"
RELEASE = "0.31.3"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "server.py": [
        ("            tokenizer.eos_token_id,\n", "            *tokenizer.eos_token_ids,\n"),
        ('tokenizer.encode("\\n"),', 'tokenizer.encode("\\n")[0],'),
    ],
}
