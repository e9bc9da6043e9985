"""Writes the table in docs/patches.md from the patches' declarations."""

import re
from pathlib import Path

from stopgap_harness.project.catalog import load_catalog
from stopgap_harness.reports.groups import in_order

PAGE = Path(__file__).resolve().parent.parent / "docs/patches.md"


def with_current_table(page: str) -> str:
    rows = ["| kind | who needs it | patch | without it | applied on |", "| --- " * 5 + "|"]
    rows += [
        f"| {patch.kind} | {patch.needed_by} | `{patch.id}` | {patch.symptom} "
        f"| `{patch.package}{patch.affects}` |"
        for patch in in_order(load_catalog().patches)
    ]
    table = "\n".join(rows) + "\n"
    return re.sub(r"^\| kind \| who needs it .*\n(\|.*\n)*", lambda _: table, page, flags=re.M)


if __name__ == "__main__":
    PAGE.write_text(with_current_table(PAGE.read_text("utf-8")), "utf-8")
