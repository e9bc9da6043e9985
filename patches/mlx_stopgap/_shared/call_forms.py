"""The forms in which chat templates write a tool call. Text in any other form is not read here.

No pattern may take longer than in proportion to the text: all clients wait while one runs.
"""

import ast
import json
import re
from typing import Any, NamedTuple

Call = dict[str, Any]  # As mlx-lm's parsers return it.

_NAME = r"(?<![\w.:/-])([\w.:/-]++)"


class Written(NamedTuple):
    """A value between two tags."""

    text: str
    holds_closing_tag: bool
    # That tag may have ended the value, and the rest be an argument that lost its opening tag.
    may_be_two: bool


class Tags(NamedTuple):
    """Each argument is text between two tags. These are regular expressions."""

    call: str  # With the tool's name as its group.
    key: str  # With the argument's name as its group.
    closing: str  # Of a value.
    end: str = ""  # Of a call.
    key_parts: str = ""  # Where `key` is several tags, any one of them.
    writes_python: bool = False  # True and None, in place of true and null.
    uses_cdata: bool = False

    def read(self, text: str) -> list[Call] | None:
        call_end = rf"\s*+{self.end}\s*+" if self.end else r"\s*+\Z"
        # A value can hold its own closing tag. The true one is followed by what may follow it.
        follows = rf"(?=(?P<gap>\s*+)(?:{self.key}|{call_end}(?:{self.call}|\Z)))"
        argument = re.compile(rf"\s*+{self.key}(.*?){self.closing}{follows}", re.DOTALL)
        calls, at = list[Call](), 0
        while at < len(text) or not calls:
            if not (opened := re.compile(rf"\s*+{self.call}").match(text, at)):
                return None  # No witness: mlx-lm's reading stands.
            values, at = {}, opened.end()
            while found := argument.match(text, at):
                if not (written := self._written(found[2], found["gap"])):
                    return None  # No witness: mlx-lm's reading stands.
                values[found[1].strip()], at = written, found.end()
            if not (closed := re.compile(call_end).match(text, at)):
                return None  # No witness: mlx-lm's reading stands.
            calls.append({"name": opened[1], "arguments": values})
            at = closed.end()
        return calls

    def _written(self, text: str, gap: str) -> Written | None:
        """None if a tag that was dropped, doubled or cut short would give the same text."""
        _, *after_closings = re.split(self.closing, text)
        if self.uses_cdata and "<" in text:
            wrapped = re.fullmatch(r"\s*+<!\[CDATA\[(.*)\]\]>\s*+", text, re.DOTALL)
            return Written(wrapped[1], bool(after_closings), False) if wrapped else None
        if re.search(self.key_parts or self.key, text) or not all(map(str.strip, after_closings)):
            return None  # No witness: mlx-lm's reading stands.
        may_be_two = not self.key_parts and any(each.startswith(gap[:1]) for each in after_closings)
        return Written(text, bool(after_closings), may_be_two)


class Literals(NamedTuple):
    """The arguments are one JSON object, or that with bare keys and `quote` around strings."""

    call: str  # Its groups are the tool's name and, in some forms, the call's id.
    quote: str = ""
    end: str = r"\s*+\Z"  # What may follow the last call.

    def read(self, text: str) -> list[Call] | None:
        text, calls, at = self._as_json(text), list[Call](), 0
        while opened := re.compile(rf"\s*+{self.call}\s*+(?={{)").match(text, at):
            try:
                arguments, at = json.JSONDecoder().raw_decode(text, opened.end())
            except (RecursionError, ValueError):
                return None  # No witness: mlx-lm's reading stands.
            ids = {key: id for key, id in opened.groupdict().items() if id}
            calls.append({"name": opened[1], "arguments": arguments} | ids)
        return calls if re.compile(self.end, re.DOTALL).match(text, at) else None

    def _as_json(self, text: str) -> str:
        if not self.quote:
            return text
        quote, key = re.escape(self.quote), r'[^\s{}\[\],:<"][^{}\[\],:<"]*+'
        string = r'"(?:[^"\\]|\\.)*+"?'
        pieces = rf"{quote}(.*?){quote}|(?<=[{{,])\s*+({key})(?=:)|\bNone\b|({string})"
        return re.sub(pieces, lambda m: m[3] or json.dumps(m[2] or m[1]), text, flags=re.DOTALL)


class Python:
    """A list of calls with keywords, as in Python, but a name or a key need be no identifier."""

    _STRING = r"""(?P<quote>"{3}|'{3}|"|')(?:(?!(?P=quote))[^\\]|\\.)*+(?P=quote)?"""
    _PIECES = re.compile(rf"{_NAME}\s*+([(=])|{_STRING}|\)|\b(?:true|false|null)\b", re.DOTALL)

    def read(self, text: str) -> list[Call] | None:
        try:
            calls = ast.literal_eval(self._PIECES.sub(self._as_data, text.strip()))
            # A call among the values has become a tuple, which JSON does not give back.
            plain = [(name, json.loads(json.dumps({**values}))) for name, values in calls]
        except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            return None  # No witness: mlx-lm's reading stands.
        return [{"name": n, "arguments": values} for n, values in plain] if plain == calls else None

    def _as_data(self, piece: re.Match[str]) -> str:
        if piece[1]:
            return f"({piece[1]!r}, {{" if piece[2] == "(" else f"{piece[1]!r}:"
        changes = {")": "})", "true": "True", "false": "False", "null": "None"}
        return changes.get(piece[0], piece[0])


Form = Tags | Literals | Python


def _pairs(prefix: str) -> Tags:
    key = rf"<{prefix}arg_key>([^<>]++)</{prefix}arg_key>\s*+<{prefix}arg_value>"
    parts = f"</?{prefix}arg_key>|<{prefix}arg_value>"
    return Tags(_NAME, key, f"</{prefix}arg_value>", key_parts=parts)


def _invocations(prefix: str) -> Tags:
    call, key = f'<{prefix}invoke name="{_NAME}">', f'<{prefix}parameter name="([^"<>]++)">'
    return Tags(call, key, f"</{prefix}parameter>", f"</{prefix}invoke>")


# By the module of mlx_lm.tool_parsers. laguna uses glm47's function.
FORMS: dict[str, Form] = {
    "qwen3_coder": Tags(
        f"<function={_NAME}>",
        r"<parameter=([^<>\n]++)>\n?+",
        r"\n?</parameter>",
        "</function>",
        writes_python=True,
    ),
    "glm47": _pairs(""),
    "longcat": _pairs("longcat_"),
    "minimax_m2": _invocations(""),
    "muse_spark": _invocations("atem:"),
    "muse_spark_open": _invocations("atem:"),
    "minicpm5": Tags(
        f'(?:<function name=)?"{_NAME}">',
        '<param name="([^"<>]++)">',
        "</param>",
        r"(?:</function>|\Z)",
        writes_python=True,
        uses_cdata=True,
    ),
    "function_gemma": Literals(r"call:([\w.:/-]++)", "<escape>"),
    "gemma4": Literals(r"call:([\w.:/-]++)", '<|"|>'),
    "pythonic": Python(),
    # It has no closing marker, so its parser gets the text after the calls too.
    "mistral": Literals(
        r"(?:\[TOOL_CALLS\])?([\w.-]++)(?:\[CALL_ID\](?P<id>[\w-]++))?\[ARGS\]",
        end=r"\s*+(?:\Z|\w(?!.*\[ARGS\]))",
    ),
}
