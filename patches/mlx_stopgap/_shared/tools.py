"""The tools that a request offers its model."""

import functools
import json
from typing import Any

Calls = list[tuple[str, str]]  # Each one's name, and its arguments as JSON.


class Tools:
    def __init__(self, offered: Any, parser: Any) -> None:
        self._offered, self._parser = offered, parser
        self.parse = functools.cache(self._parse)

    def __bool__(self) -> bool:
        return bool(self._offered)

    @property
    def names(self) -> set[str]:
        return {str(function.get("name")) for function in functions_in(self._offered)}

    def _parse(self, text: str) -> Calls | None:
        """None if the server could make no call of it."""
        if not self._offered:
            return None
        try:
            parsed = self._parser(text, self._offered)
            calls = parsed if isinstance(parsed, list) else [parsed]
            return [(str(each["name"]), json.dumps(each["arguments"])) for each in calls] or None
        except Exception:
            return None


def functions_in(tools: Any) -> list[dict[str, Any]]:
    """A client can send anything as its tools."""
    listed = [each for each in tools if isinstance(each, dict)] if isinstance(tools, list) else []
    return [f for each in listed if isinstance(f := each.get("function", each), dict)]
