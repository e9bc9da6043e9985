"""What a tool's JSON schema allows for one argument."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
    "string": (str,),
}
_UNIONS = ("anyOf", "oneOf", "allOf")
# We do not check these, and each could forbid the whitespace around a string.
_SHAPES_OF_TEXT = {"pattern", "format", "maxLength"}


class Parameters:
    def __init__(self, tools: Any, name: str) -> None:
        """A client can send anything as its tools."""
        # No witness: the API always wraps a tool's function.
        functions = (_member(each, "function") or each for each in _listed(tools))
        self._root: Any = next(
            (f.get("parameters") for f in functions if _member(f, "name") == name), None
        )
        self._tables = [*self._parts_of(self._root, set())]
        listed = (table.get("properties") for table in self._tables)
        self.names = {key for each in listed if isinstance(each, dict) for key in each}

    def requires(self, key: str) -> bool:
        return any(key in _listed(table.get("required")) for table in self._tables)

    def allows(self, key: str, value: Any) -> bool:
        """A rule that we do not understand forbids nothing."""
        if key in self.names:
            found = [_member(table.get("properties"), key) for table in self._tables]
        else:
            found = [table.get("additionalProperties") for table in self._tables]
        schemas = [each for each in found if isinstance(each, dict)]
        return not schemas or any(self._allows(each, value, {}) for each in schemas)

    def _allows(self, schema: Any, value: Any, known: dict[int, bool]) -> bool:
        """`known` keeps a schema that refers to itself from costing more than its size."""
        if not isinstance(schema, dict):
            return schema is not False
        if value is None and schema.get("nullable"):
            return True
        if id(schema) not in known:
            known[id(schema)] = False
            choices = [_listed(schema[key]) for key in ("anyOf", "oneOf") if key in schema]
            choices += [[each] for each in [*_listed(schema.get("allOf")), self._target(schema)]]
            known[id(schema)] = _fits(schema, value) and all(
                any(self._allows(each, value, known) for each in options) for options in choices
            )
        return known[id(schema)]

    def _parts_of(self, schema: Any, seen: set[int]) -> Iterator[dict[str, Any]]:
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            for part in [
                self._target(schema),
                *(p for k in _UNIONS for p in _listed(schema.get(k))),
            ]:
                yield from self._parts_of(part, seen)

    def _target(self, schema: dict[str, Any]) -> Any:
        """What its `$ref` points to, or None."""
        reference, target = schema.get("$ref"), self._root
        if not (isinstance(reference, str) and reference.startswith("#")):
            return None
        with suppress(LookupError, TypeError, ValueError):
            for step in unquote(reference).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
            return target
        return None  # No witness: a broken reference forbids nothing.


def _fits(schema: dict[str, Any], value: Any) -> bool:
    if schema.get("not") in ({}, True):  # How zod writes "left out".
        return False
    if members := [schema["const"]] if "const" in schema else _listed(schema.get("enum")):
        return any(m == value and isinstance(m, bool) == isinstance(value, bool) for m in members)
    # No witness: mlx-lm's stripped string stands.
    if isinstance(value, str) and value != value.strip() and schema.keys() & _SHAPES_OF_TEXT:
        return False
    kind = int if isinstance(value, float) and value.is_integer() else type(value)
    names = _listed(schema.get("type"))
    return not names or any(kind in _TYPES.get(str(name), (kind,)) for name in names)


def _member(table: Any, key: str) -> Any:
    return table.get(key) if isinstance(table, dict) else None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
