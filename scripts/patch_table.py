"""Writes the README's table of patches from their declarations."""

import re
from pathlib import Path

from stopgap_harness.project.catalog import load_catalog

README = Path(__file__).resolve().parent.parent / "README.md"


def with_current_table(readme: str) -> str:
    rows = ["| patch | without it | applied on |", "| --- | --- | --- |"]
    rows += [
        f"| `{patch.id}` | {patch.symptom} | `{patch.package}{patch.affects}` |"
        for patch in load_catalog().patches
    ]
    table = "\n".join(rows) + "\n"
    return re.sub(r"^\| patch \| without it .*\n(\|.*\n)*", lambda _: table, readme, flags=re.M)


if __name__ == "__main__":
    README.write_text(with_current_table(README.read_text("utf-8")), "utf-8")
