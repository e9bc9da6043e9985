"""Each mending branch of our patches has a witness, and a probe takes it too."""

import os
import subprocess
import sys

from helpers import ROOT, Report, start_stopgap
from mlx_stopgap._core.catalog import PATCHES
from stopgap_harness.running.witnesses import FOLDER, witnesses_of

MASK = "        mask = mask[:, :, None]\n"


def check(*patches, **variables):
    command = [sys.executable, "-m", "scripts.witnesses", *patches]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    return done.returncode, done.stdout.splitlines()


def test_every_mending_branch_has_a_witness_and_a_probe():
    assert {file.stem for file in FOLDER.iterdir()} == set(PATCHES)
    status, said = check()
    assert status == 0, "\n".join(said)


def test_a_new_branch_or_a_false_witness_fails_the_check(project):
    statement = "    if attention.repeats == 7:\n        x = x * 2\n"
    in_line = "    x = x.astype(float) if attention.repeats == 9 else x\n"
    # The probe's prompts are shorter than that.
    unprobed = "    if x.shape[1] > 8:\n        x = x + 0\n"
    project.edit("mlx_stopgap/gemma2_batch_mask.py", MASK, MASK + statement + in_line + unprobed)
    project.edit(
        "stopgap_harness/witnesses/gemma2-batch-mask.jsonl",
        '"gemma2", "trial": "churn", "batch',
        '"llama", "trial": "churn", "batch',
    )

    status, said = check("gemma2-batch-mask", PYTHONPATH=str(project.folder / "source"))

    assert status == 1 and "is no witness: stock does not break" in said[0]
    assert [line.split(" takes ")[0] + line.rpartition(":")[2] for line in said[1:]] == [
        "no witness x = x * 2",
        "no witness x.astype(float)",
        "no probe x = x + 0",
    ]


def test_no_patch_harms_a_random_input_on_the_newest_release(tmp_path):
    """The main job replays only the witnesses."""
    report = Report.of(
        start_stopgap(
            tmp_path, "run", "--json", "-t0.32.2", "--examples=30", *(f"-p{id}" for id in PATCHES)
        )
    )
    compared = report.document["comparisons"]
    searched = [each for each in compared if each["inputs"] > len(witnesses_of(each["patch"]))]
    assert {each["patch"] for each in searched} == set(PATCHES)
    assert [each for each in compared if each["differences"] or each["error"]] == []
    assert report.status == 0
