"""An audit as lines that an editor can jump to."""

from itertools import groupby

from stopgap_harness.audit.survey import Audit
from stopgap_harness.audit.values import Unresolved
from stopgap_harness.system.text import printable

_TITLES = ["Removed", "Patched or overridden, and changed", "Used, and changed"]
_USES = {
    "patch": "patches",
    "inject": "injects",
    "subclass": "overrides or extends",
    "import": "imports",
    "attribute": "uses",
}
_CHANGES = {
    "removed": "which is gone",
    "added": "which upstream now has",
    "signature": "whose signature changed",
    "body": "whose body changed",
}


def describe_audit(audit: Audit, old: str, new: str) -> str:
    lines, shown = [], set()
    for rank, findings in groupby(audit.findings, lambda each: each.rank):
        lines += [_TITLES[rank]]
        for each in findings:
            what = f"{_USES[each.use]} {each.symbol}, {_CHANGES[each.change]}"
            lines.append(f"  {each.file}:{each.line}: {what}")
            if each.diff and each.symbol not in shown:
                shown.add(each.symbol)
                lines += [f"      {line}" for line in each.diff.splitlines()]
        lines.append("")
    lines += _places("Could not be resolved", audit.unresolved)
    lines += _places("Could not be read", audit.unparsed)
    lines.append(f"Findings from {old} to {new}: {len(audit.findings)}. Files: {audit.files}.")
    return printable("\n".join(lines)) + "\n"


def _places(title: str, entries: list[Unresolved]) -> list[str]:
    lines = [f"  {each.file}{f':{each.line}' if each.line else ''}: {each.why}" for each in entries]
    return [title, *lines, ""] if lines else []
