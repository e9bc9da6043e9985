"""A token beyond the vocabulary between the bytes of one character still destroys it."""

PATCH = "server-padding-token"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "tokenizer_utils.py": [
        (
            "v = self.tokenmap[token]\n        self._unflushed += v\n        self._try",
            "if token >= len(self.tokenmap):\n"
            "            # It has no text, and ends whatever is pending.\n"
            "            self.finalize()\n"
            "            return\n"
            "        v = self.tokenmap[token]\n"
            "        self._unflushed += v\n"
            "        self._try",
        ),
    ],
}
