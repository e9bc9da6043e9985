"""A token 128 or more beyond a SentencePiece vocabulary still raises."""

PATCH = "server-padding-token"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "tokenizer_utils.py": """
def _init_padded(self, *args, init=SPMStreamingDetokenizer.__init__, **kwargs):
    init(self, *args, **kwargs)
    # Embeddings are padded to a multiple of 64 or 128 rows.
    self.tokenmap = self.tokenmap + [b""] * 128
SPMStreamingDetokenizer.__init__ = _init_padded
""",
}
