"""The HTML report in Chromium, and the other forms that stored runs are rendered in."""

import json
import os
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

import browsers
from helpers import ROOT, Report, made_up_run, start_stopgap
from stopgap_harness.judging.assessment import assess
from stopgap_harness.records.tracks import Candidate, Milestone, Track
from stopgap_harness.reports import store
from stopgap_harness.reports.junit import to_junit
from stopgap_harness.reports.page import to_html

pytestmark = pytest.mark.xdist_group("page")  # One process, so that its fixtures are made once.

NEEDED = (True, "violated", "holds", "holds")
HOSTILE = "</pre></div><img src=x onerror=alert(1)><script>alert(1)</script>\x1b[2J\x00\ud800"
LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 375, "height": 667}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        try:
            launched = browsers.launch(playwright)
        except browsers.NoBrowser as why:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(why))
        yield launched


@pytest.fixture(scope="module")
def current():
    return assess(store.load([ROOT / "reports"])[-1])


def opened(browser, assessment, folder, **options):
    page, requests = browser.new_page(**options), []
    page.on("request", lambda request: requests.append(request.url))
    address = store.save(assessment, folder).with_suffix(".html").as_uri()
    page.goto(address)
    assert requests == [address]
    return page


@pytest.mark.parametrize(("viewport", "scheme"), [(LAPTOP, "light"), (PHONE, "dark")])
def test_the_first_screen_answers_and_a_cell_opens(browser, current, tmp_path, viewport, scheme):
    page = opened(browser, current, tmp_path, viewport=viewport, color_scheme=scheme)

    can_go = page.locator("section", has_text="Can go")
    expect(can_go).to_be_in_viewport(ratio=1)
    expect(can_go).to_contain_text("seed-frozen once you require mlx>=0.32.1")
    expect(can_go).not_to_contain_text("stop-match-sequence")
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    is_white = (
        page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    )
    assert is_white == (scheme == "light")

    page.locator("tr", has_text="batch-row-alignment").get_by_role("button").nth(3).click()
    evidence = page.locator(":popover-open")
    expect(evidence).to_be_in_viewport(ratio=1)
    expect(evidence).to_contain_text("expected 300, observed 580")
    expect(evidence).to_contain_text("stopgap run -t 0.31.3 -p batch-row-alignment")
    page.keyboard.press("Escape")
    expect(page.locator("figure", has_text="budget of 300")).to_contain_text("580")
    expect(page.locator("figure", has_text="xtc-shift-shared, stock")).to_contain_text("expected")
    expect(page.locator("li", has_text="quantized-batch-mask").get_by_role("link")).to_be_visible()


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE])
def test_each_faults_way_from_stage_to_stage(browser, tmp_path, viewport):
    way = Milestone("unfixed", "2026-01-01"), Milestone("proposed", "2026-02-02")
    candidates = (Candidate(7, False, "", ("diff",), HOSTILE),)
    track = Track("p", "proposed", candidates=candidates, advice="Keep it.", way=way)
    run = replace(made_up_run({"1.0": (False, None, None, None)}, covered=False), tracks=(track,))
    page = opened(browser, assess(run), tmp_path, viewport=viewport)
    row = page.locator("tr", has_text="unfixed (2026-01-01) → proposed (2026-02-02)")
    expect(row).to_be_in_viewport()
    expect(page.locator("li", has_text="p: Keep it.")).to_be_visible()
    assert page.locator("img, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]


def test_text_stays_text(browser, tmp_path):
    run = made_up_run({"1.0": (True, "error", "error", "error")}, detail=HOSTILE, extras=("a;b",))
    run = replace(run, patches=(replace(run.patches[0], upstream_links=("javascript:alert(1)",)),))
    page = opened(browser, assess(run), tmp_path)
    assert page.locator("img, script, a").count() == 0
    assert "<script>alert(1)</script>\\x1b[2J" in page.inner_text("body")
    assert "--with 'a;b'" in page.locator("[popover]").text_content()
    errors = ElementTree.fromstring(to_junit(assess(run))).findall(".//error")
    assert "<script>" in errors[-1].text


@pytest.mark.parametrize("later", [NEEDED, (False, "error", None, "error")])
def test_a_patch_is_not_offered_without_a_clean_later_verdict(later):
    fixed = (False, "holds", None, "holds")
    assert "Can go" in to_html(assess(made_up_run({"1.0": NEEDED, "2.0": fixed})))
    assert "Can go" not in to_html(assess(made_up_run({"1.0": NEEDED, "2.0": fixed, "3.0": later})))


def test_junit_fails_where_action_is_needed_and_not_on_a_known_fault():
    run = made_up_run({"0.32.1": NEEDED, "0.32.2": (True, "holds", "holds", "holds")}, "<0.32.2")
    suites = ElementTree.fromstring(to_junit(assess(run)))
    assert [(each.get("tests"), each.get("failures")) for each in suites] == [
        ("2", "0"),
        ("2", "1"),
    ]
    assert suites.find(".//failure/..").get("name") == "p"


def test_stored_runs_give_a_history_and_bad_files_are_named_and_left_as_they_are(tmp_path):
    for day, arms in enumerate([NEEDED, (True, "violated", "violated", "violated")], start=1):
        run = replace(made_up_run({"1.0": arms}, "<2"), started=f"2026-01-0{day}T00:00:00+00:00")
        store.save(assess(run), tmp_path)
    outdated = replace(made_up_run({"2.0": NEEDED}, "<3"), started="2025-01-01T00:00:00+00:00")
    store.save(assess(outdated), tmp_path)
    (tmp_path / "cut.json").write_text('{"schema": 1, "targ')
    (tmp_path / "newer.json").write_text(json.dumps({"schema": 2}))
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}

    report = Report.of(start_stopgap(tmp_path, "report", ".", "--out", ".", "--json"))

    assert report.document["history"][-1]["changes"] == ["p on 1.0: needed to ineffective"]
    causes = ["cut.json", "its schema is 2", "s has changed since"]
    assert all(cause in why for cause, why in zip(causes, report.document["skipped"], strict=True))
    assert all(file.read_bytes() == content for file, content in before.items())
    (page,) = set(tmp_path.glob("*.html")) - before.keys()
    assert "needed to ineffective" in page.read_text()
