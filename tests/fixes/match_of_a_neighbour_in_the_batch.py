"""A request that reaches max_tokens in the step in which another stops reports that one's match."""

PATCH = "stop-match-sequence"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "generate.py": [
        (
            "def advance(self, token",
            "@property\n"
            "        def matched(self):\n"
            '            found = self._node.get("__match__")\n'
            "            return found and found[0]\n"
            "\n"
            "        def advance(self, token",
        ),
        (
            "all_tokens: Optional[List[int]]\n\n",
            "all_tokens: Optional[List[int]]\n"
            "        match_sequence: Optional[Tuple[int, ...]] = None\n"
            "\n",
        ),
        (
            "        keep = []\n        responses",
            "        stop = None\n        keep = []\n        responses",
        ),
        (
            "advance(tokens[i]):",
            "advance(tokens[i]):\n                stop = self._matchers[i].matched",
        ),
        (
            "all_tokens=self.tokens[i],",
            "all_tokens=self.tokens[i],\n                        match_sequence=stop,",
        ),
    ],
}
