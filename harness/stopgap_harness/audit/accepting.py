"""Findings that a project has looked at, and lists under `accept` in [tool.stopgap]."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stopgap_harness.audit.survey import Audit, ChangedUse
from stopgap_harness.system.text import short_digest
from stopgap_harness.wire.sources import is_test_file


def with_accepted(audit: Audit, top: Path, root: Path, accept: Sequence[str]) -> Audit:
    """Gives each finding its id. `top` is what was audited, and `root` holds pyproject.toml."""
    folder = (top if top.is_dir() else top.parent).resolve()
    result = replace(audit, findings=[], accepted=[])
    entries = {" ".join(each.split()) for each in accept}
    matched: set[str] = set()
    for each in audit.findings:
        # No line number, so that code can move.
        place = f"{os.path.relpath(folder / each.file, root.resolve())} {each.symbol}"
        finding: ChangedUse = replace(each, id=f"{place} {each.digest}")
        hits = entries & {" ".join(text.split()) for text in (place, finding.id)}
        is_accepted = hits and each.severity != "compatible"
        (result.accepted if is_accepted else result.findings).append(finding)
        matched |= hits
    for id, findings in by_cause(result.findings).items():
        if id in entries:
            result.accepted += findings
            result.findings = [each for each in result.findings if each not in findings]
            matched.add(id)
    if top.resolve() == root.resolve():  # Otherwise they may be about files that were not read.
        result.stale = sorted(
            e for e in entries - matched if not e.startswith(("ran:", "resolver:"))
        )
    return result


def by_cause(findings: Sequence[ChangedUse]) -> dict[str, list[ChangedUse]]:
    """Those that need a look, by what upstream changed. The key is an id for just these."""
    groups = defaultdict(list)
    for each in sorted(findings, key=_urgency):
        if each.severity != "compatible":
            groups[_what_changed(each)].append(each)
    return {
        f"read:{name}:{short_digest(*sorted(each.id for each in group))}": group
        for name, group in groups.items()
    }


def _what_changed(each: ChangedUse) -> str:
    if each.gone_with:
        return each.origin
    if each.use == "subclass" and each.origin.split(".")[-2].lstrip("_")[:1].isupper():
        return each.origin.rpartition(".")[0]  # An override goes with its class.
    # Upstream changes a member of all its caches at once.
    member = re.fullmatch(r"mlx_lm\.models\.cache\._*[A-Z]\w*\.(\w+)", each.origin)
    return member[1] if member else each.origin


def _urgency(each: ChangedUse) -> tuple[bool, bool, int]:
    """What fails in silence comes before what raises, and tests come last."""
    return is_test_file(Path(each.file)), not each.is_a_caught_import, each.rank
