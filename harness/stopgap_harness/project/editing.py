"""Adds to [tool.stopgap]. What the file has stays, with its comments and line endings."""

import codecs
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from stopgap_harness.errors import UsageError
from stopgap_harness.files import write_whole

_COMMENT_ABOVE_A_TABLE = re.compile(r"^((?:[ \t]*#.*\n)++\n*)([ \t]*\[.*)$", re.MULTILINE)


def add_entries(
    file: Path, settings: Mapping[str, Any], patches: Sequence[Mapping[str, Any]]
) -> str:
    """A setting that is there wins, but `scenarios` are added to. Returns the entries as TOML."""
    original = file.read_bytes() if file.exists() else b""
    text, comments = _with_comments_lifted(original.decode("utf-8-sig").replace("\r\n", "\n"))
    document = tomlkit.parse(text)
    table = document.setdefault("tool", tomlkit.table(True)).setdefault("stopgap", {})
    for key, value in settings.items():
        if key not in table or key == "scenarios":
            table[key] = _inline(value)
    if not isinstance(entries := table.setdefault("patch", tomlkit.aot()), list):
        raise UsageError("write [[tool.stopgap.patch]], in double brackets, to have several")
    for patch in patches:
        entries.append(_laid_out(patch))
    text = tomlkit.dumps(document)
    for patch in patches:  # tomlkit does not always leave a line between tables.
        header = f"[[tool.stopgap.patch]]\nid = {tomlkit.item(patch['id']).as_string()}\n"
        text = re.sub(rf"(?<=[^\n]\n)(?={re.escape(header)})", "\n", text)
    text = _with_comments_back(text, comments)
    text = text.replace("\n", "\r\n" if b"\r\n" in original else "\n")
    encoding = "utf-8-sig" if original.startswith(codecs.BOM_UTF8) else "utf-8"
    write_whole(file, text.encode(encoding))
    return "\n".join(f"[[tool.stopgap.patch]]\n{tomlkit.dumps(_laid_out(p))}" for p in patches)


def _with_comments_lifted(text: str) -> tuple[str, list[str]]:
    """tomlkit gives a comment to the table above it, and would add to that table below it."""
    comments: list[str] = []

    def lift(found: re.Match[str]) -> str:
        comments.append(found[1])
        return f"{found[2]} #stopgap-comment-{len(comments) - 1}"

    return _COMMENT_ABOVE_A_TABLE.sub(lift, text), comments


def _with_comments_back(text: str, comments: Sequence[str]) -> str:
    marked = re.compile(r"^(.*) #stopgap-comment-(\d+)$", re.MULTILINE)
    return marked.sub(lambda found: comments[int(found[2])] + found[1], text)


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update(value)
    return table


def _laid_out(patch: Mapping[str, Any]) -> dict[str, Any]:
    items = {key: tomlkit.item(_inline(value)) for key, value in patch.items()}
    for item in items.values():
        if isinstance(item, tomlkit.items.Array) and len(item.as_string()) > 80:
            item.multiline(True)
    return items
