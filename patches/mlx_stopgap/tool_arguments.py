"""Give a tool the arguments that the model wrote.

mlx-lm's parsers strip strings, cut them at a closing tag, round large integers, and guess at types
that the schema states. Their answer stands, unless the call is in its template's own form and a
value in the answer breaks the schema or is not what was written.
"""

import ast
import importlib
import importlib.util
import json
from contextlib import suppress
from functools import partial
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.hooks import original_of
from ._core.patch import Patch
from ._shared.call_forms import FORMS, Call, Form, Tags, Written
from ._shared.schemas import Parameters

_PARSERS = "mlx_lm.tool_parsers"
_NO_VALUE: Any = object()  # Of no type, so only a schema that allows anything allows it.


def install(edits: Edits) -> None:
    mended = {}
    for name, form in FORMS.items():
        if importlib.util.find_spec(path := f"{_PARSERS}.{name}"):
            module = importlib.import_module(path)
            edits.wrap_function(module.parse_tool_call, partial(_parse, form))
            mended[id(original_of(module.parse_tool_call))] = module.parse_tool_call

    # A tokenizer that is already loaded holds the function as it was then.
    tokenizers = importlib.import_module("mlx_lm.tokenizer_utils").TokenizerWrapper
    stored_in = tokenizers.tool_parser.fget

    def tool_parser(tokenizer: Any) -> Any:
        return mended.get(id(original_of(parser := stored_in(tokenizer))), parser)

    edits.set(tokenizers, "tool_parser", tokenizers.tool_parser.getter(tool_parser))


def _parse(form: Form, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    text, tools, *_ = (*args, *kwargs.values(), None)  # Each parser has its own names for them.
    if not (tools and isinstance(text, str)) or not (calls := form.read(text)):
        return original(*args, **kwargs)
    parsed = None
    with suppress(Exception):  # If our reading fails too, the parser is left to raise again.
        parsed = original(*args, **kwargs)
    theirs = parsed if isinstance(parsed, list) else [parsed] if parsed else []
    if isinstance(form, Tags):
        for at, call in enumerate(calls):
            their_values = theirs[at]["arguments"] if at < len(theirs) else {}
            if not _settle(call, their_values, Parameters(tools, call["name"]), form):
                return parsed or original(*args, **kwargs)  # No witness: mlx-lm's reading stands.
    if repr(calls) == repr(theirs):  # As text, since Python takes 1, 1.0 and True for equal.
        return parsed  # No witness: mlx-lm's reading stands.
    PATCH.note_change("a call was read as the model wrote it")
    return calls[0] if len(calls) == 1 else calls


def _settle(call: Call, theirs: dict[str, Any], parameters: Parameters, form: Tags) -> bool:
    """Turn the call's texts into values. False if the call may be damaged, or a text is wrong."""
    values: dict[str, Written] = call["arguments"]
    may_lack_one = not parameters.names or not parameters.names <= values.keys()
    if may_lack_one and any(each.may_be_two for each in values.values()):
        return False  # No witness: mlx-lm's reading stands.
    for key, (text, is_cut, _) in values.items():
        their_value = _NO_VALUE if is_cut else theirs.get(key, _NO_VALUE)
        # Models write null for an argument that they leave out.
        if their_value is None and text.strip().lower() == "null" and not parameters.requires(key):
            call["arguments"][key] = None  # No witness: mlx-lm's reading stands.
        else:
            call["arguments"][key] = _value(
                text, their_value, partial(parameters.allows, key), form
            )
    return _NO_VALUE not in values.values()


def _value(text: str, theirs: Any, allows: Function, form: Tags) -> Any:
    literal = _literal(text, form)
    is_literal = literal is not _NO_VALUE and allows(literal)
    is_lost = theirs is None and text.strip().lower() not in ("null", "none", "nil")
    if theirs is not _NO_VALUE and allows(theirs) and not is_lost:
        if not isinstance(theirs, str):
            return literal if is_literal and literal != theirs else theirs
        is_stripped_or_cut = text.strip().startswith(theirs.strip())
        # No witness: mlx-lm's reading stands.
        return text if allows(text) and (is_stripped_or_cut or not allows(_NO_VALUE)) else theirs
    if is_literal:
        is_whole = isinstance(literal, float) and literal.is_integer() and not allows(0.5)
        return int(literal) if is_whole else literal
    return text if allows(text) else theirs  # No witness: mlx-lm's reading stands.


def _literal(text: str, form: Tags) -> Any:
    """The value other than a string that the text spells."""
    with suppress(RecursionError, ValueError):
        value = json.loads(text, strict=False, parse_constant=int)  # int refuses NaN.
        return _NO_VALUE if isinstance(value, str) else value
    if form.writes_python and text.strip().startswith(("True", "False", "None", "[", "{")):
        with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            value = ast.literal_eval(text.strip())
            # No witness: JSON cannot hold that value.
            return value if json.loads(json.dumps(value)) == value else _NO_VALUE
    return _NO_VALUE


def probe() -> bool:
    from ._probes.tool_calls import changes_an_argument

    return changes_an_argument()


PATCH = Patch(
    id="tool-arguments",
    kind="protocol",
    needed_by="with tools or reasoning",
    symptom="A tool's argument loses its indentation, its type or digits, or is cut at a tag.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="reported",
    upstream_links=("https://github.com/ml-explore/mlx-lm/issues/1907",),
    scenarios=(
        "tool-argument-whitespace",
        "tool-argument-tag",
        "tool-argument-optional",
        "tool-argument-big-integer",
        "tool-argument-round-trip",
        "tool-argument-schema-forms",
        "tool-argument-call-id",
    ),
    install=install,
    probe=probe,
    waits_for=_PARSERS,
)
