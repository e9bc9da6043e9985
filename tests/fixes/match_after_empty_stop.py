"""If an empty stop comes earlier in the list, the match names the stop after the right one."""

PATCH = "stop-match-sequence"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "generate.py": [
        (
            "def __init__(self, root):",
            "def __init__(self, root, sequences=()):\n"
            "            self._sequences = dict(enumerate(sequences))\n"
            "            self.matched = None",
        ),
        (
            "            self._node = node\n",
            "            self._node = node\n"
            '            found = node.get("__match__")\n'
            "            self.matched = self._sequences.get(found[1]) if found else None\n",
        ),
        (
            "if stop_sequences else {}",
            "if stop_sequences else {}\n"
            '        listed = (s if hasattr(s, "__len__") else [s] for s in'
            " stop_sequences or ())\n"
            "        self.sequences = [tuple(s) for s in listed if len(s)]",
        ),
        (
            "self.Matcher(self._root)",
            "self.Matcher(self._root, self.sequences)",
        ),
        (
            "all_tokens: Optional[List[int]]\n",
            "all_tokens: Optional[List[int]]\n"
            "        match_sequence: Optional[Tuple[int, ...]] = None\n",
        ),
        (
            "all_tokens=self.tokens[i],",
            "all_tokens=self.tokens[i],\n"
            "                        match_sequence=self._matchers[i].matched,",
        ),
    ],
}
