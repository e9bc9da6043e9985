"""Adds to [tool.stopgap]. Text is only ever inserted, so all that the file has stays as it is."""

import codecs
import errno
import fcntl
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import tomlkit

from stopgap_harness import limits
from stopgap_harness.errors import UsageError
from stopgap_harness.files import write_whole
from stopgap_harness.project.toml_layout import Keys, Layout, Value

Entry = Mapping[str, Any]

_OURS = ("tool", "stopgap")
_PATCHES = (*_OURS, "patch")
_SCENARIOS = (*_OURS, "scenarios")


@contextmanager
def one_at_a_time(file: Path) -> Iterator[None]:
    """Hold this from reading what the file lacks until that is added."""
    folder = os.open(file.resolve().parent, os.O_RDONLY)  # The file itself gets replaced.
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def add_entries(file: Path, settings: Entry, patches: Sequence[Entry]) -> str:
    """A setting that is there wins, but `scenarios` are added to. Returns the entries as TOML."""
    entries = "\n\n".join(map(_patch_table, patches)) + "\n"
    try:
        original = limits.read(file, "TOML") if file.exists() else b""
        encoding = "utf-8-sig" if original.startswith(codecs.BOM_UTF8) else "utf-8"
        content = _edited(original.decode(encoding), settings, patches).encode(encoding)
        if len(content) > limits.MEGABYTES["TOML"] * 10**6:
            raise ValueError(f"it would pass the limit of {limits.MEGABYTES['TOML']} MB")
        if file.exists() and not os.access(file, os.W_OK):  # To replace it would still work.
            raise OSError(errno.EACCES, "it is read-only")
        write_whole(file, content)
    except (OSError, ValueError) as error:
        table = "\n".join(["[tool.stopgap]", *_pairs(settings), "\n"]) if settings else ""
        cause = error.strerror if isinstance(error, OSError) else error
        message = f"{file} is left as it was: {cause}. Add the entries by hand"
        raise UsageError(message, output=table + entries) from error
    return entries


def _edited(text: str, settings: Entry, patches: Sequence[Entry]) -> str:
    """Raises ValueError unless the result reads as the old content and exactly these entries."""
    parse = partial(tomllib.loads, parse_float=cache(float))  # One nan equals only itself.
    expected = ours = parse(text)
    for key in _OURS:
        if not isinstance(ours := ours.setdefault(key, {}), dict):
            raise ValueError(f"its `{key}` is no table")
    if not isinstance(present := ours.get("patch", []), list):
        raise ValueError("write [[tool.stopgap.patch]], in double brackets, to have several")
    ids = {patch["id"] for patch in patches}
    if taken := [each["id"] for each in present if each.get("id") in ids]:
        raise ValueError(f"it has a patch {taken[0]!r} by now")

    if "scenarios" in settings and (places := ours.get("scenarios")) is not None:
        text = _with_items(Layout(text), _SCENARIOS, settings["scenarios"])
        places = places if isinstance(places, list) else [places]
        ours["scenarios"] = [*places, *settings["scenarios"]]
    if new := {key: value for key, value in settings.items() if key not in ours}:
        text = _with_settings(Layout(text), new)
    text = _with_patches(Layout(text), patches)
    ours |= new | {"patch": [*present, *patches]}
    if parse(text) != expected:
        raise ValueError("in its layout, our entries would change what it says")
    return text


def _with_settings(layout: Layout, settings: Entry) -> str:
    """They go where the table is defined, by braces, a header or dotted keys."""
    for table in (_OURS, _OURS[:1]):
        if table in layout.values:
            return _appended(layout, layout.values[table], _pairs(settings, table))
    for line in reversed(layout.lines):
        if len(line.table) <= len(_OURS) and (line.table + line.key)[:2] == _OURS:
            return _inserted(layout.text, line.end, "\n".join(["", *_pairs(settings, line.table)]))
    inner = (at for at, line in enumerate(layout.lines) if line.table[:2] == _OURS)
    at = next(inner, _after_the_nearest(layout))
    return _with_table(layout, at, "\n".join(["[tool.stopgap]", *_pairs(settings)]))


def _with_patches(layout: Layout, patches: Sequence[Entry]) -> str:
    if _PATCHES in layout.values:
        return _with_items(layout, _PATCHES, patches)
    if layout.values.keys() & {_OURS, _OURS[:1]}:  # No header can add to what is in braces.
        return _with_settings(layout, {"patch": patches})
    return _with_table(layout, _after_the_nearest(layout), "\n\n".join(map(_patch_table, patches)))


def _with_items(layout: Layout, keys: Keys, items: Sequence[Any]) -> str:
    text, value, written = layout.text, layout.values[keys], [*map(_written, items)]
    if text[value.start] == "[":
        return _appended(layout, value, written)
    both = ", ".join([text[value.start : value.end], *written])  # One string stood for a list.
    return f"{text[: value.start]}[{both}]{text[value.end :]}"


def _appended(layout: Layout, container: Value, items: Sequence[str]) -> str:
    if not (last := container.last_item):
        return _inserted(layout.text, container.start + 1, ", ".join(items))
    return _inserted(layout.text, last.end, "".join(f", {each}" for each in items))


def _after_the_nearest(layout: Layout) -> int:
    """The line after our patches, or else after our table, the other tools, or everything."""

    def nearness(at: int) -> tuple[int, int]:
        pairs = zip(layout.lines[at].table, _PATCHES, strict=False)
        return len([*takewhile(lambda pair: pair[0] == pair[1], pairs)]), at

    return max(range(len(layout.lines)), key=nearness, default=-1) + 1


def _with_table(layout: Layout, before_line: int, table: str) -> str:
    if at := layout.gap_before(before_line):
        return _inserted(layout.text, at, f"\n\n{table}" + ("" if layout.text[at:] else "\n"))
    return _inserted(layout.text, 0, f"{table}\n\n" if layout.text else f"{table}\n")


def _inserted(text: str, at: int, addition: str) -> str:
    newline = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
    return text[:at] + addition.replace("\n", newline) + text[at:]


def _patch_table(patch: Entry) -> str:
    lines = ["[[tool.stopgap.patch]]"]
    for key, value in patch.items():
        written = _written(value)
        if isinstance(value, list) and len(written) > 80:
            written = "".join(["[\n", *(f"    {_written(each)},\n" for each in value), "]"])
        lines.append(f"{key} = {written}")
    return "\n".join(lines)


def _pairs(settings: Entry, within: Keys = _OURS) -> list[str]:
    prefix = _OURS[len(within) :]
    return [f"{tomlkit.key([*prefix, k]).as_string()} = {_written(v)}" for k, v in settings.items()]


def _written(value: Any) -> str:
    """On one line."""
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_pairs(value))} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    return str(tomlkit.item(value).as_string())
