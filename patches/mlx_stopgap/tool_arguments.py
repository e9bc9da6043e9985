"""Give a tool the arguments that the model wrote.

mlx-lm's parsers strip strings, cut them at a closing tag, round large integers, and guess at types
that the schema states. This reads a call that is in its template's own form, and takes each value
that the schema settles. The other values, any other text, and all that comes with no tools are left
to mlx-lm's parser.
"""

import importlib
import importlib.util
from functools import cache, partial
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.call_forms import FORMS, Form, Tags
from ._shared.schemas import UNSURE, value_of
from ._shared.tools import functions_in

_PARSERS = "mlx_lm.tool_parsers"


def install(edits: Edits) -> None:
    for name, form in FORMS.items():
        if importlib.util.find_spec(module := f"{_PARSERS}.{name}"):
            parser = importlib.import_module(module).parse_tool_call
            edits.wrap_function(parser, partial(_parse, form))


def _parse(form: Form, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    text, tools, *_ = (*args, *kwargs.values(), None)  # Each parser has its own names for them.
    if not (tools and isinstance(text, str)) or not (calls := form.read(text)):
        return original(*args, **kwargs)
    if isinstance(form, Tags):
        schemas = {str(each.get("name")): each.get("parameters") for each in functions_in(tools)}
        theirs = cache(partial(original, *args, **kwargs))
        for at, (name, values) in enumerate(calls):
            for key, written in values.items():
                value = value_of(written, key, schemas.get(name), form.writes_python)
                values[key] = _reading_of(theirs, at, key, written) if value is UNSURE else value
    parsed = [{"name": name, "arguments": values} for name, values in calls]
    return parsed[0] if len(parsed) == 1 else parsed


def _reading_of(parse: Function, at: int, key: str, written: str) -> Any:
    """mlx-lm's reading of one argument. A string that it has cut or stripped is made whole."""
    try:
        parsed = parse()
    except (AttributeError, TypeError):  # It stumbles over a valid schema, such as `true`.
        return written
    calls = parsed if isinstance(parsed, list) else [parsed]
    value = calls[at]["arguments"].get(key, written) if at < len(calls) else written
    is_part = isinstance(value, str) and written.strip().startswith(value.strip())
    return written if is_part else value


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
    ),
    install=install,
    probe=probe,
    waits_for=_PARSERS,
)
