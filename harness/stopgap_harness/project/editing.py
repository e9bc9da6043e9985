"""Adds to [tool.stopgap]. What the file has stays, with its comments and line endings."""

import codecs
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from stopgap_harness.errors import UsageError
from stopgap_harness.files import write_whole


def add_entries(
    file: Path, settings: Mapping[str, Any], patches: Sequence[Mapping[str, Any]]
) -> str:
    """A setting that is there wins, but `scenarios` are added to. Returns the entries as TOML."""
    original = file.read_bytes() if file.exists() else b""
    document = tomlkit.parse(original.decode("utf-8-sig").replace("\r\n", "\n"))
    table = document.setdefault("tool", tomlkit.table(True)).setdefault("stopgap", {})
    for key, value in settings.items():
        if key not in table or key == "scenarios":
            table[key] = value
    if not isinstance(entries := table.setdefault("patch", tomlkit.aot()), list):
        raise UsageError("write [[tool.stopgap.patch]], in double brackets, to have several")
    for patch in patches:
        entries.append(_laid_out(patch))
    text = tomlkit.dumps(document).replace("\n", "\r\n" if b"\r\n" in original else "\n")
    encoding = "utf-8-sig" if original.startswith(codecs.BOM_UTF8) else "utf-8"
    write_whole(file, text.encode(encoding))
    return "\n".join(f"[[tool.stopgap.patch]]\n{tomlkit.dumps(_laid_out(p))}" for p in patches)


def _laid_out(patch: Mapping[str, Any]) -> dict[str, Any]:
    items = {key: tomlkit.item(value) for key, value in patch.items()}
    for item in items.values():
        if isinstance(item, tomlkit.items.Array) and len(item.as_string()) > 80:
            item.multiline(True)
    return items
