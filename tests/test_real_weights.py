MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run_on_real_weights(project, release, *scenarios):
    """Give faults of this release: for one that is gone, its patch's other scenarios run too."""
    options = "-t", release, "--model", MODEL, "--budget", "2", "--jobs", "2"
    report = project.run(*options, *(f"--scenario={scenario}" for scenario in scenarios))
    assert report.status == 0
    for id in scenarios:
        outcomes = [report.result(id, arm)["outcome"] for arm in ("stock", "gated")]
        assert (outcomes, report.result(id)["metrics"]["model"]) == (["violated", "holds"], MODEL)
    return report


def test_the_budget_and_xtc_on_real_weights(project):
    report = run_on_real_weights(project, "0.31.3", "thinking-budget-order", "xtc-survivor-shared")
    assert report.result("thinking-budget-order", "gated")["metrics"]["reasoning_tokens"] == 2


def test_stops_on_real_weights(project):
    report = run_on_real_weights(project, "0.32.2", "stop-match-sequence")
    assert "no such field" in report.result("stop-match-sequence")["detail"]


def test_a_name_that_is_neither_a_folder_nor_an_id_is_refused(project):
    report = project.run("-t", "0.31.3", "--model", "no/such/model")
    assert report.status == 2
    assert "no/such/model" in report.document["error"]
