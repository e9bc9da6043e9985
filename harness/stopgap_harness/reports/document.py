"""The JSON form of a run. It holds the facts, and the findings for whoever reads only JSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from stopgap_harness.errors import worst
from stopgap_harness.hunt.scripts import scenario_path, script_path
from stopgap_harness.judging.advice import Row
from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.judging.notes import notes_on
from stopgap_harness.records.hunts import Hunt
from stopgap_harness.records.runs import Run

SCHEMA = 1


def to_json(assessment: Assessment) -> str:
    return dump(content(assessment))


def groups_to_json(groups: Sequence[Assessment], skipped: Sequence[str] = ()) -> str:
    """Runs under unlike conditions each keep a document of their own."""
    more = {"skipped": skipped} if skipped else {}
    if len(groups) == 1:
        return dump(content(groups[0]) | more)
    status = int(worst(assessment.exit_status for assessment in groups))
    return dump(
        {"schema": SCHEMA, "reports": [*map(content, groups)], "exit_status": status} | more
    )


def content(assessment: Assessment) -> dict[str, Any]:
    run = assessment.run
    document = {"schema": SCHEMA, **msgspec.to_builtins(run)}
    for patch in document["patches"]:
        advice = assessment.advice[patch["id"]]
        patch |= {"drop_from": advice.drop_from, "drop_when": advice.drop_when}
    document |= msgspec.to_builtins(
        {
            "verdicts": [verdict for row in assessment.verdicts.values() for verdict in row],
            "advice": [Row.of(run, each, assessment.advice[each.id]) for each in run.patches],
            "actions": assessment.actions,
            "open_faults": assessment.open_faults,
            "notes": notes_on(run),
            "history": assessment.history,
            "exit_status": assessment.exit_status,
        }
    )
    return document


def hunt_content(hunt: Hunt, folder: Path | None) -> dict[str, Any]:
    """The hunt, with the paths of each finding's files if those were written."""
    fields: dict[str, Any] = msgspec.to_builtins(hunt)
    for finding, stored in zip(hunt.findings, fields["findings"], strict=True):
        stored["script"] = folder and str(script_path(folder.absolute(), finding))
        stored["scenario_file"] = folder and str(scenario_path(folder.absolute(), finding))
    return fields


def from_json(content: bytes) -> Run:
    return from_document(json.loads(content))


def from_document(document: object) -> Run:
    """Raises ValueError for anything but a report of a schema that we know."""
    schema = document.get("schema") if isinstance(document, dict) else None
    if schema != SCHEMA:
        raise ValueError(f"its schema is {schema!r}, and this version reads schema {SCHEMA}")
    try:
        run = msgspec.convert(document, Run)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error
    if not run.targets:
        raise ValueError("it has no target")
    if not (run.has_verdicts or run.bench or run.hunts or run.tracks):
        raise ValueError("it has no result")
    return run


def dump(document: dict[str, Any]) -> str:
    """One list item a line: compact, and a stored report still diffs well."""
    return _members(document, "") + "\n"


def _members(fields: dict[str, Any], indent: str) -> str:
    def encode(key: str, value: Any) -> str:
        if not (isinstance(value, list | tuple) and value):
            return json.dumps(value)
        items = (_members(each, "  ") if key == "hunts" else json.dumps(each) for each in value)
        return f"[\n{indent}  " + f",\n{indent}  ".join(items) + f"\n{indent} ]"

    members = (f"{indent} {json.dumps(key)}: {encode(key, each)}" for key, each in fields.items())
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"
