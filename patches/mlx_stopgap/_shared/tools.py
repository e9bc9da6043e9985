"""The calls of one reply, as the model's own parser reads them."""

import json
from bisect import bisect_left
from collections import deque
from typing import Any


class Calls:
    """It takes the parser's place in the handler, so that each call is parsed once."""

    def __init__(self, tokenizer: Any, tools: Any, skipped: str) -> None:
        """`skipped` is what the handler would have left out at the start of a call."""
        self._parser, self._tools, self._skipped = tokenizer.tool_parser, tools, skipped
        self._has_closing_marker = bool(tokenizer.tool_call_end)
        self._taken: deque[list[Any]] = deque()

    def __call__(self, text: str, tools: Any) -> list[Any]:
        return self._taken.popleft()

    def take(self, text: str) -> int | None:
        """The length of the calls that this text begins with. None if mlx-lm would drop it."""
        if not (calls := self._parse(text)):
            return None
        self._taken.append(calls)
        if self._has_closing_marker or self._parse(text.rstrip()[:-1]) != calls:
            return len(text)
        return bisect_left(range(len(text)), True, key=lambda n: self._parse(text[:n]) == calls)

    def _parse(self, text: str) -> list[Any]:
        try:
            parsed = self._parser(text.removeprefix(self._skipped), self._tools)
            calls = parsed if isinstance(parsed, list) else [parsed]
            json.dumps([each["arguments"] for each in calls])  # As the handler will.
        except Exception:
            return []
        return calls
