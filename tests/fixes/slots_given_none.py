"""An insert of two prompts with logits_processors=[None, [processor]] still raises."""

PATCH = "empty-processor-slots"
RELEASE = "0.31.3"
IS_WHOLE = False
APPENDED = {}
REPLACED = {
    "generate.py": [
        (
            "self.logits_processors = [None] * len(self.uids)",
            "self.logits_processors = [[] for _ in self.uids]",
        ),
        (
            "            else [None] * len(batch.uids)\n",
            "            else [[] for _ in batch.uids]\n",
        ),
    ],
}
