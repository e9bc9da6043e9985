"""An audit as lines that an editor can jump to."""

import json
from collections import Counter
from itertools import groupby

from stopgap_harness.audit.survey import Audit
from stopgap_harness.audit.values import Unresolved
from stopgap_harness.audit.wording import describe_finding
from stopgap_harness.system.text import printable

_TITLES = {
    "breaks": "Breaks: these lines will raise",
    "review": "Review: these lines rely on something that has changed",
    "compatible": "Compatible",
}


def describe_audit(audit: Audit, old: str, new: str, with_compatible: bool = False) -> str:
    lines, shown = [], set()
    listed = [each for each in audit.findings if with_compatible or each.severity != "compatible"]
    for severity, findings in groupby(listed, lambda each: each.severity):
        lines += [_TITLES[severity]]
        for each in findings:
            lines.append(f"  {describe_finding(each)}")
            if each.diff and each.symbol not in shown:
                shown.add(each.symbol)
                lines += [f"      {line}" for line in each.diff.splitlines()]
        lines.append("")
    lines += _places("Could not be resolved", audit.unresolved)
    lines += _places("Could not be read", audit.unparsed)
    if audit.stale:
        lines += ["Accepted, but no longer found", *(f"  {each}" for each in audit.stale), ""]
    accepted = f", {len(audit.accepted)} accepted" if audit.accepted else ""
    counts = Counter(each.severity for each in audit.findings)
    more = " (--all lists them)" if len(listed) < len(audit.findings) else ""
    lines.append(
        f"Findings from {old} to {new}: {counts['breaks']} breaks, {counts['review']} review, "
        f"{counts['compatible']} compatible{more}{accepted}. Files: {audit.files}."
    )
    return printable("\n".join(lines)) + "\n"


def to_accept(audit: Audit) -> str:
    """The TOML that accepts every finding. A JSON string is a TOML string too."""
    ids = {each.id for each in audit.findings + audit.accepted if each.severity != "compatible"}
    lines = [f"    {json.dumps(id, ensure_ascii=False)}," for id in sorted(ids)]
    return printable("\n".join(["accept = [", *lines, "]"])) + "\n"


def _places(title: str, entries: list[Unresolved]) -> list[str]:
    lines = [f"  {each.file}{f':{each.line}' if each.line else ''}: {each.why}" for each in entries]
    return [title, *lines, ""] if lines else []
