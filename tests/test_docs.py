"""The docs point at things that exist."""

import re
import runpy

import pytest

from helpers import ROOT
from stopgap_harness.judging.rules import RULES

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_table_of_patches_is_current():
    with_current_table = runpy.run_path(ROOT / "scripts/patch_table.py")["with_current_table"]
    page = (ROOT / "docs/patches.md").read_text()
    assert with_current_table(page) == page, "run `nox -s refresh-patches`"
    assert with_current_table(page.replace("| `seed-frozen`", "| `stale`")) == page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_docs_print_the_rules_for_verdicts():
    rows = [
        f"| {rule.shows} | {rule.meaning} | `{rule.verdict}` | {'no' if rule.bars_a_drop else ''} "
        f"| {'3' if rule.no_answer else ''} |".replace("|  |", "| |").replace("|  |", "| |")
        for rule in RULES
    ]
    table = "\n".join(["--- |", *rows, "\n"])
    assert table in (ROOT / "docs/verdicts.md").read_text(), table
