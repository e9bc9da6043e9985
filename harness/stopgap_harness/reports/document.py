"""The JSON form of a run. It holds the facts, and the findings for whoever reads only JSON."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from stopgap_harness.errors import worst
from stopgap_harness.findings import Findings
from stopgap_harness.notes import notes_on
from stopgap_harness.results import Run

SCHEMA = 1


def to_json(findings: Findings) -> str:
    return dump(content(findings))


def groups_to_json(groups: Sequence[Findings], skipped: Sequence[str] = ()) -> str:
    """Runs under unlike conditions each keep a document of their own."""
    more = {"skipped": skipped} if skipped else {}
    if len(groups) == 1:
        return dump(content(groups[0]) | more)
    status = int(worst(findings.exit_status for findings in groups))
    return dump(
        {"schema": SCHEMA, "reports": [*map(content, groups)], "exit_status": status} | more
    )


def content(findings: Findings) -> dict[str, Any]:
    document = {"schema": SCHEMA, **msgspec.to_builtins(findings.run)}
    for patch in document["patches"]:
        patch["drop_from"] = findings.drop_from[patch["id"]]
        patch["drop_when"] = findings.drop_when(patch["id"])
    document |= msgspec.to_builtins(
        {
            "verdicts": [verdict for row in findings.verdicts.values() for verdict in row],
            "actions": findings.actions,
            "open_faults": findings.open_faults,
            "notes": notes_on(findings.run),
            "history": findings.history,
            "exit_status": findings.exit_status,
        }
    )
    return document


def from_json(content: bytes) -> Run:
    """Raises ValueError for anything but a report of a schema that we know."""
    document = json.loads(content)
    schema = document.get("schema") if isinstance(document, dict) else None
    if schema != SCHEMA:
        raise ValueError(f"its schema is {schema!r}, and this version reads schema {SCHEMA}")
    try:
        run = msgspec.convert(document, Run)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error
    if not run.targets:
        raise ValueError("it has no target")
    if not run.results and not run.bench:
        raise ValueError("it has no result")
    return run


def dump(document: dict[str, Any]) -> str:
    """One list item a line: compact, and a stored report still diffs well."""

    def encode(value: Any) -> str:
        if isinstance(value, list | tuple) and value:
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        return json.dumps(value)

    members = (f" {json.dumps(key)}: {encode(value)}" for key, value in document.items())
    return "{\n" + ",\n".join(members) + "\n}\n"
