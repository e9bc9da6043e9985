"""The tools that a request offers its model."""

import functools
import json
import re
from typing import Any

from .call_forms import FORMS, Tags

Calls = list[tuple[str, str]]  # Each one's name, and its arguments as JSON.


class Tools:
    def __init__(self, offered: Any, parser: Any) -> None:
        self._offered, self._parser = offered, parser
        self.parse = functools.cache(self._parse)

    def __bool__(self) -> bool:
        return bool(self._offered)

    def offers(self, calls: Calls | None) -> bool:
        names = {str(function.get("name")) for function in functions_in(self._offered)}
        return bool(calls) and all(name in names for name, _ in calls or ())

    def length_of_calls(self, text: str) -> int:
        """For a format with no closing marker: where the text that follows its calls begins."""
        length = len(text)
        for bracket in reversed([*re.finditer(r"[\]}]\s*\Z|[\]}]", text)]):
            if self.parse(text[: bracket.end()]) != self.parse(text):
                break
            length = bracket.end()
        return length

    def _parse(self, text: str) -> Calls | None:
        """None if the server could make no call of it, or only one that loses some of it."""
        form = FORMS.get(str(getattr(self._parser, "__module__", "")).rpartition(".")[2])
        if not self._offered or (isinstance(form, Tags) and form.ends_inside_a_value(text)):
            return None
        try:
            parsed = self._parser(text, self._offered)
            calls = [
                (str(each["name"]), json.dumps(each["arguments"], ensure_ascii=False))
                for each in (parsed if isinstance(parsed, list) else [parsed])
            ]
        except Exception:
            return None
        # One parser takes any words for a call.
        is_prose = not (re.search(r"[<{(=]", text) or self.offers(calls))
        return None if is_prose or not calls else calls


def functions_in(tools: Any) -> list[dict[str, Any]]:
    """A client can send anything as its tools."""
    listed = [each for each in tools if isinstance(each, dict)] if isinstance(tools, list) else []
    return [f for each in listed if isinstance(f := each.get("function", each), dict)]
