"""The forms in which chat templates write a tool call. Text in any other form is not read here."""

import ast
import json
import re
from typing import Any, NamedTuple

Call = tuple[str, dict[str, Any]]

_NAME = r"([\w.:/-]+)"
_JSON_STRING = r'"(?:[^"\\]|\\.)*"'


class Tags(NamedTuple):
    """Each argument is text between two tags. These are regular expressions."""

    call: str  # With the tool's name as its group.
    key: str  # With the argument's name as its group.
    closing: str  # Of a value.
    end: str = ""  # Of a call.
    writes_python: bool = False  # True and None, in place of true and null.

    def read(self, text: str) -> list[Call] | None:
        call_end = rf"\s*{self.end}\s*" if self.end else r"\s*\Z"
        # A value can hold its own closing tag. The true one is followed by what may follow it.
        follows = rf"(?=\s*{self.key}|{call_end}(?:{self.call}|\Z))"
        argument = re.compile(rf"\s*{self.key}(.*?){self.closing}{follows}", re.DOTALL)
        calls, at = list[Call](), 0
        while at < len(text) or not calls:
            if not (opened := re.compile(rf"\s*{self.call}").match(text, at)):
                return None
            values, at = {}, opened.end()
            while found := argument.match(text, at):
                if re.search(self.key, re.split(self.closing, found[2], maxsplit=1)[-1]):
                    return None  # It may be several arguments, with something else between them.
                values[found[1].strip()], at = self._unwrapped(found[2]), found.end()
            if not (closed := re.compile(call_end).match(text, at)):
                return None
            calls.append((opened[1], values))
            at = closed.end()
        return calls

    def ends_inside_a_value(self, text: str) -> bool:
        return bool(re.search(self.key, re.split(self.closing, text)[-1]))

    def _unwrapped(self, value: str) -> str:
        is_xml = self.closing == "</param>"
        found = is_xml and re.fullmatch(r"\s*<!\[CDATA\[(.*)\]\]>\s*", value, re.DOTALL)
        return found[1] if found else value


class Literals(NamedTuple):
    """The arguments are one JSON object, or that with bare keys and `quote` around strings."""

    call: str
    quote: str = ""

    def read(self, text: str) -> list[Call] | None:
        text, calls, at = self._as_json(text).rstrip(), list[Call](), 0
        while at < len(text) or not calls:
            if not (opened := re.compile(rf"\s*{self.call}\s*(?={{)").match(text, at)):
                return None
            try:
                arguments, at = json.JSONDecoder().raw_decode(text, opened.end())
            except (RecursionError, ValueError):
                return None
            calls.append((opened[1], arguments))
        return calls

    def _as_json(self, text: str) -> str:
        if not self.quote:
            return text
        quote, key = re.escape(self.quote), r'[^\s{}\[\],:<"][^{}\[\],:<"]*'
        pieces = rf"{quote}(.*?){quote}|(?<=[{{,])\s*({key})(?=:)|\bNone\b|({_JSON_STRING})"
        return re.sub(pieces, lambda m: m[3] or json.dumps(m[2] or m[1]), text, flags=re.DOTALL)


class Python:
    """A list of calls with keywords, as in Python, but a name or a key need be no identifier."""

    _STRING = r"""(?P<quote>"{3}|'{3}|"|')(?:\\.|[^\\])*?(?P=quote)"""
    _PIECES = re.compile(rf"{_NAME}\s*([(=])|{_STRING}|\)|\b(?:true|false|null)\b", re.DOTALL)

    def read(self, text: str) -> list[Call] | None:
        try:
            calls = ast.literal_eval(self._PIECES.sub(self._as_data, text.strip()))
            # A call among the values has become a tuple, which JSON does not give back.
            plain = [(name, json.loads(json.dumps({**values}))) for name, values in calls]
        except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            return None
        return plain if plain == calls else None

    def _as_data(self, piece: re.Match[str]) -> str:
        if piece[1]:
            return f"({piece[1]!r}, {{" if piece[2] == "(" else f"{piece[1]!r}:"
        changes = {")": "})", "true": "True", "false": "False", "null": "None"}
        return changes.get(piece[0], piece[0])


Form = Tags | Literals | Python


def _pairs(prefix: str) -> Tags:
    key = rf"<{prefix}arg_key>([^<>]+)</{prefix}arg_key>\s*<{prefix}arg_value>"
    return Tags(_NAME, key, f"</{prefix}arg_value>")


def _invocations(prefix: str) -> Tags:
    call, key = f'<{prefix}invoke name="{_NAME}">', f'<{prefix}parameter name="([^"<>]+)">'
    return Tags(call, key, f"</{prefix}parameter>", f"</{prefix}invoke>")


# By the module of mlx_lm.tool_parsers. laguna uses glm47's function.
FORMS: dict[str, Form] = {
    "qwen3_coder": Tags(
        f"<function={_NAME}>", r"<parameter=([^<>\n]+)>\n?", r"\n?</parameter>", "</function>", True
    ),
    "glm47": _pairs(""),
    "longcat": _pairs("longcat_"),
    "minimax_m2": _invocations(""),
    "muse_spark": _invocations("atem:"),
    "muse_spark_open": _invocations("atem:"),
    "minicpm5": Tags(
        f'(?:<function name=)?"{_NAME}">',
        '<param name="([^"<>]+)">',
        "</param>",
        r"(?:</function>|\Z)",
        writes_python=True,
    ),
    "function_gemma": Literals(f"call:{_NAME}", "<escape>"),
    "gemma4": Literals(f"call:{_NAME}", '<|"|>'),
    "pythonic": Python(),
    "mistral": Literals(r"(?:\[TOOL_CALLS\])?([\w.-]+)\[ARGS\]"),
}
