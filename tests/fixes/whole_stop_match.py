"""Leaves nothing wrong."""

PATCH = "stop-match-sequence"
RELEASE = "0.32.2"
IS_WHOLE = True
APPENDED = {
    "generate.py": """
def _completed_stop(self):
    return self._node["__match__"][0] if "__match__" in self._node else None
StopSequences.Matcher.matched = property(_completed_stop)
""",
}
REPLACED = {
    "generate.py": [
        (
            "        all_tokens: Optional[List[int]]\n",
            "        all_tokens: Optional[List[int]]\n"
            "        match_sequence: Optional[Tuple[int, ...]] = None\n",
        ),
        (
            "all_tokens=self.tokens[i],",
            "all_tokens=self.tokens[i], match_sequence=self._matchers[i].matched,",
        ),
    ],
}
