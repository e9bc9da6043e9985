"""The main job in small: three patches, run anew on the releases before and after two fixes."""

from helpers import Report, start_stopgap

VERDICTS = {
    "batch-row-alignment": ("needed", "droppable"),
    "xtc-row-threshold": ("needed", "droppable"),
    "stop-match-sequence": ("droppable", "needed"),
}
RELEASES = ("0.31.3", "0.32.2")


def test_verdicts_and_reasoning_tokens_from_real_releases(tmp_path):
    selection = [f"--target={each}" for each in RELEASES] + [f"--patch={id}" for id in VERDICTS]
    report = Report.of(
        start_stopgap(tmp_path, "run", "--json", "--fresh", *selection, SHARED_FORKS="")
    )
    found = {id: tuple(report.verdict(release, id)[0] for release in RELEASES) for id in VERDICTS}
    assert (report.status, found) == (0, VERDICTS)
    for arm, tokens in (("stock", 580), ("gated", 300)):
        result = report.result("thinking-budget-order", arm, target="0.31.3")
        assert result["metrics"]["reasoning_tokens"] == tokens
