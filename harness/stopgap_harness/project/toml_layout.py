"""Where the headers, keys and values of a valid TOML text stand. tomllib does not tell."""

import re
import tomllib
from collections import deque
from typing import NamedTuple

Keys = tuple[str, ...]

_STRING = "|".join([r'"""(?:\\.|[^\\])*?"{3,5}', r"'''.*?'{3,5}", r'"(?:\\.|[^\\"])*"', "'[^']*'"])
_TOKEN = re.compile(_STRING + r"""|#[^\r\n]*|\r?\n|[\[\]{},=]|[^\s"'#\[\]{},=]+""", re.DOTALL)


class Line(NamedTuple):
    """A header, or a key with all of its value. It ends after its comment, before the newline."""

    table: Keys
    key: Keys  # Empty for a header.
    start: int
    end: int


class Value(NamedTuple):
    start: int
    end: int
    last_item: "Value | None" = None  # Of an array or an inline table.


class Layout:
    def __init__(self, text: str) -> None:
        self.text = text
        self.lines: list[Line] = []
        self.values: dict[Keys, Value] = {}  # By their keys from the top.
        self._tokens = deque(_TOKEN.finditer(f"{text}\n"))
        table: Keys = ()
        while self._skip_to_content():
            start = self._tokens[0].start()
            key: Keys = ()
            if text[start] == "[":
                table = self._keys(until="]")
            else:
                key = self._keys(until="=")
                self._value(table + key)
            while not (token := self._tokens.popleft())[0].isspace():
                pass
            self.lines.append(Line(table, key, start, token.start()))

    def gap_before(self, index: int) -> int:
        """Where a table can go above that line, parting no comment from what it speaks of."""
        start = self.lines[index - 1].end if index else 0
        if index == len(self.lines):
            return start + len(self.text[start:].rstrip(" \t\r\n"))
        between = self.text[start : self.lines[index].start].split("\n")[:-1]
        while between and between[-1].lstrip().startswith("#"):
            between.pop()
        return start + len("\n".join(between).rstrip(" \t\r\n"))

    def _skip_to_content(self) -> bool:
        while self._tokens and self._tokens[0][0][0] in "#,\r\n":
            self._tokens.popleft()
        return bool(self._tokens)

    def _keys(self, until: str) -> Keys:
        written = ""
        while (token := self._tokens.popleft()[0]) != until:
            written += "" if token == "[" else token
        keys, inner = [], tomllib.loads(f"{written} = 0")
        while inner:
            ((key, inner),) = inner.items()
            keys.append(key)
        return tuple(keys)

    def _value(self, keys: Keys) -> Value:
        first = last = self._tokens.popleft()
        item = None
        if first[0] in ("[", "{"):
            while self._skip_to_content() and self._tokens[0][0] not in ("]", "}"):
                item = self._value(keys + (self._keys(until="=") if first[0] == "{" else ("",)))
            last = self._tokens.popleft()
        elif self._tokens[0][0][0].isdigit():  # A space may stand between a date and its time.
            last = self._tokens.popleft()
        self.values[keys] = Value(first.start(), last.end(), item)
        return self.values[keys]
