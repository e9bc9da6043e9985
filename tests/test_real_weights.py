MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_one_scenario_of_each_family_on_real_weights(project):
    scenarios = ["thinking-budget-order", "xtc-survivor-shared", "stop-match-sequence"]
    report = project.run(
        *("-t", "0.31.3", "--model", MODEL, "--budget", "2", "--jobs", "2"),
        *(f"--scenario={scenario}" for scenario in scenarios),
    )
    assert report.status == 0
    assert [report.result(id)["outcome"] for id in scenarios] == ["violated", "violated", "holds"]
    assert {report.result(id)["metrics"]["model"] for id in scenarios} == {MODEL}
    assert report.result("thinking-budget-order", "gated")["metrics"]["reasoning_tokens"] == 2


def test_a_name_that_is_neither_a_folder_nor_an_id_is_refused(project):
    report = project.run("-t", "0.31.3", "--model", "no/such/model")
    assert report.status == 2
    assert "no/such/model" in report.document["error"]
