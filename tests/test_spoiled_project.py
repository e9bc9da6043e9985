"""Mistakes in a gate, a patch or a scenario, each made in a copy and run on a real release."""

import pytest

from mlx_stopgap._core.catalog import PATCHES

ALIGNMENT = "mlx_stopgap/batch_row_alignment.py"
SLOTS = "mlx_stopgap/empty_processor_slots.py"
ROWS = "stopgap_scenarios/test_batch_rows.py"


def scenarios_of(patch):
    """With -s, there is no search for harm in a patch that stays. These tests are not about it."""
    return ["-p", patch, *(f"--scenario={id}" for id in PATCHES[patch].scenarios)]


def test_a_gate_too_wide(project):
    project.edit(SLOTS, ">=0.31.2,<0.32.0", ">=0.31.2")
    report = project.run("-t", "0.32.2", "-p", "empty-processor-slots")
    assert report.verdict("0.32.2", "empty-processor-slots") == ("droppable", True)
    assert (report.status, report.action_kinds()) == (1, {"gate_too_wide"})


def test_a_gate_so_wide_that_the_patch_cannot_install(project):
    project.edit(SLOTS, ">=0.31.2,<0.32.0", "<0.32.0")
    report = project.run("-t", "0.30.7", "-p", "empty-processor-slots")
    assert report.verdict("0.30.7", "empty-processor-slots") == ("harmful", True)
    assert "cannot be installed" in report.result("mixed-processor-slots", "forced")["detail"]
    assert report.status == 1


def test_a_gate_too_narrow(project):
    project.edit(SLOTS, ">=0.31.2,<0.32.0", "==0.31.2")
    report = project.run("-t", "0.31.3", *scenarios_of("empty-processor-slots"))
    assert report.verdict("0.31.3", "empty-processor-slots") == ("needed", False)
    assert (report.status, report.action_kinds()) == (1, {"gate_too_narrow"})


@pytest.mark.parametrize(
    ("patch", "release"),
    [
        ("batch-row-alignment", "0.31.3"),
        ("empty-processor-slots", "0.31.3"),
        ("xtc-row-threshold", "0.31.3"),
        ("stop-match-sequence", "0.32.2"),
        ("server-held-back-text", "0.32.2"),
    ],
)
def test_a_patch_made_idle(project, patch, release):
    module = f"mlx_stopgap/{patch.replace('-', '_')}.py"
    project.edit(module, "install=install", "install=lambda edits: None")
    report = project.run("-t", release, *scenarios_of(patch))
    assert report.verdict(release, patch) == ("ineffective", True)
    assert (report.status, report.action_kinds()) == (1, {"patch_ineffective"})
    for scenario in report.document["scenarios"]:
        outcome = report.result(scenario["id"], "forced")["outcome"]
        assert outcome == ("violated" if scenario["faulty_in"] else "holds")


def test_a_patch_that_mends_processors_but_not_samplers(project):
    project.edit(ALIGNMENT, "if not any(batch.samplers)", "if False")
    report = project.run("-t", "0.31.3", "-s", "grammar-order", "-s", "sampler-order")
    assert report.result("grammar-order", "forced")["outcome"] == "holds"
    assert report.verdict("0.31.3", "batch-row-alignment") == ("ineffective", True)


def test_a_patch_that_wipes_live_processors(project):
    project.edit(ALIGNMENT, "if not any(batch.logits_processors)", "if True")
    report = project.run("-t", "0.31.3", "-s", "live-processors-survive")
    assert report.verdict("0.31.3", "batch-row-alignment") == ("harmful", True)
    assert report.status == 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("len(first.tokens)", "len(first.tokns)", "AttributeError"),
        ("import traceback", "import tracebak", "tracebak"),
        ("(6, TWO_TURNS), ", "(6, TWO_TURNS) ", "SyntaxError"),
        ("def test_processor_joins", "def tset_processor_joins", "did not run"),
        ("engine.run_together(second)", "engine.run_together(*None)", "TypeError"),
    ],
)
def test_a_typo_in_a_scenario(project, old, new, cause):
    project.edit(ROWS, old, new)
    report = project.run("-t", "0.32.2", "-p", "empty-processor-slots")
    assert report.verdict("0.32.2", "empty-processor-slots") == ("inconclusive", False)
    assert cause in report.result("mixed-processor-slots")["detail"]
    assert report.status == 3


def test_a_renamed_api_is_an_error_and_not_a_pass(project):
    project.edit("stopgap_harness/kit/batch_api.py", '"stop_sequences"', '"stop_words"')
    report = project.run("-t", "0.32.2", "-s", "stop-suffix")
    assert "its API has changed" in report.result("stop-suffix")["detail"]
    assert report.status == 3


def test_a_selection_that_misses_the_fault_does_not_let_the_patch_go(project):
    report = project.run("-t", "0.31.3", "-s", "live-processors-survive")
    assert report.result("live-processors-survive")["outcome"] == "holds"
    assert {row["scenario"] for row in report.document["results"]} == {"live-processors-survive"}
    assert "violated" in {row["outcome"] for row in report.document["supporting_results"]}
    assert report.verdict("0.31.3", "batch-row-alignment") == ("needed", True)
    assert report.status == 0


def test_a_drop_on_a_selection_rests_on_all_of_the_patchs_scenarios(project):
    report = project.run("-t", "0.32.2", "-s", "mixed-processor-slots")
    assert report.verdict("0.32.2", "empty-processor-slots") == ("droppable", False)
    rows = report.document["results"] + report.document["supporting_results"]
    assert {row["scenario"] for row in rows} == set(report.document["patches"][0]["scenarios"])


@pytest.mark.parametrize("sampler", ["without_xtc", "xtc_on_first_token"])
def test_a_wrong_sampler_is_caught_on_every_path(project, sampler):
    project.edit(
        "stopgap_scenarios/test_xtc_decoding.py",
        "roll(engine, path, dice, xtc.sampler)",
        f"roll(engine, path, dice, {sampler})",
    )
    report = project.run("-t", "0.32.2", "-s", "xtc-shift-*")
    for path in ("single", "per-request", "shared"):
        result = report.result(f"xtc-shift-{path}")
        assert result["outcome"] == "violated"
        assert all(f"A at {position}" in result["detail"] for position in (2, 3, 4))
    assert report.status == 1


# No release breaks these scenarios, so a wrong patch must: (function, wrapper, what it violates).
WRONG_XTC = {
    "never fires": (
        "apply_xtc",
        "lambda xtc, logits, *rest: logits",
        [
            "xtc-reference",
            "xtc-llama-cpp-vectors",
            "xtc-probability-one",
            "xtc-out-of-range",
            "xtc-shift-power",
        ],
    ),
    "fires on the first token only": (
        "make_sampler",
        "lambda make, **k: (lambda x, todo=[make(**k)], later=make(temp=k['temp']):"
        " (todo.pop() if todo else later)(x))",
        ["xtc-shift-single", "xtc-shift-per-request"],
    ),
    "fires at half its rate": (
        "apply_xtc",
        "lambda xtc, logits, p, *rest: xtc(logits, p / 2, *rest)",
        ["xtc-probability-middle", "xtc-survivor-single", "xtc-survivor-per-request"],
    ),
    "forgets the protected tokens": (
        "apply_xtc",
        "lambda xtc, logits, p, threshold, _: xtc(logits, p, threshold, [])",
        ["xtc-special-tokens"],
    ),
    "flips a coin at probability 0": (
        "make_sampler",
        "lambda make, **k: make(**k | {'xtc_probability': 1e-9} if k.get('xtc_probability') == 0"
        " else k)",
        ["xtc-probability-zero"],
    ),
    "comes after temperature": (
        "make_sampler",
        "lambda make, temp, **k: lambda x: make(temp=1.0, **k)(x / temp)",
        ["xtc-temperature"],
    ),
}


@pytest.mark.parametrize("mistake", WRONG_XTC)
def test_each_rule_of_xtc_catches_its_mistake(project, mistake):
    function, wrapper, scenarios = WRONG_XTC[mistake]
    right = "edits.wrap_function(sample_utils.apply_xtc, row_by_row)"
    wrong = f"edits.wrap_function(sample_utils.{function}, {wrapper})"
    project.edit("mlx_stopgap/xtc_row_threshold.py", right, f"{right}; {wrong}")
    report = project.run("-t", "0.31.3", *(f"--scenario={id}" for id in scenarios))
    for id in scenarios:
        print(id, report.result(id, "gated")["detail"])
        outcomes = [report.result(id, arm)["outcome"] for arm in ("stock", "gated")]
        assert outcomes == ["holds", "violated"], id
    assert report.status == 1
