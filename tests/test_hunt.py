"""`stopgap hunt` on real releases, and on a copy of one with faults planted in it."""

import json
import re
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from helpers import Report, start_stopgap
from stopgap_harness.hunt.architectures import architectures_in
from stopgap_harness.hunt.known import candidates_for
from stopgap_harness.records.hunts import Finding
from stopgap_harness.targets import sources
from stopgap_harness.targets.environments import Environment
from stopgap_harness.wire.cases import Case

pytestmark = pytest.mark.xdist_group("hunt")  # One process, so that its fixtures are made once.


def start_hunt(folder, target, archs, *options):
    named = [f"--arch={arch}" for arch in archs]
    return start_stopgap(folder, "hunt", "-t", target, *named, *options, "--json")


def hunt(*arguments):
    return Report.of(start_hunt(*arguments))


def by_id(report):
    return {finding["id"].removeprefix("hunt-"): finding for finding in report.document["findings"]}


def known(report):
    return {id: finding["known"] for id, finding in by_id(report).items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("the hunt's café")


@pytest.fixture(scope="module")
def newest(folder):
    return hunt(folder, "0.32.2", ["llama4", "gemma3_text", "jamba", "mistral"])


def test_given_only_architectures_it_finds_their_faults_and_knows_them(newest):
    assert known(newest) == {
        "llama4-trim-reply": "prompt-cache-slid-trim",
        "llama4-fetch-reply": "prompt-cache-slid-chunk",
        "gemma3_text-speculation-reply": "speculative-sliding-window",
        "gemma3_text-quantized-NotImplementedError": "kv-bits-sliding-window",
        **{
            f"jamba-{id}": "padding-jamba"
            for id in ("churn-reply", "checkpoint-resumed", "turns-reply")
        },
        **{
            f"{arch}-speculation-continued": "speculative-cache-length"
            for arch in ("llama4", "gemma3_text", "llama")
        },
        "llama4-respelled-TypeError": "config-rope-parameters",
        "gemma3_text-respelled-reply": "config-rope-parameters",
        "llama-respelled-reply": "config-rope-parameters",
    }
    for each in newest.document["findings"]:
        assert (each["confirmed"], each["mended"]) == (True, each["oracle"] != "quantized")
    assert newest.document["checked"] == ["llama4", "gemma3_text", "jamba", "llama"]
    assert (newest.status, newest.document["skipped"]) == (0, [])


def test_a_refusal_is_listed_and_is_no_finding(newest):
    refused = {(each["arch"], each["oracle"]) for each in newest.document["refused"]}
    # gemma3_text refuses only the cases that begin with a full window.
    assert refused - {("gemma3_text", "speculative")} == {
        ("llama4", "batch"),
        ("jamba", "speculative"),
    }


def test_a_case_is_the_smallest(newest):
    requests = by_id(newest)["jamba-churn-reply"]["case"]["arguments"]["requests"]
    # One token is not prefilled at all, so two and three are the least that differ in padding.
    assert sorted((len(each["prompt"]), each["length"]) for each in requests) == [(2, 1), (3, 1)]


@pytest.mark.parametrize(
    ("arch", "oracle", "faulty", "fixed", "scenario"),
    [
        ("qwen3", "batch", "0.31.0", "0.31.3", "checkpoint-isolation"),
        ("granitemoehybrid", "batch", "0.32.1", "0.32.2", "padding-granite"),
        ("llama4", "uncached", "0.31.3", "0.32.0", "chunked-cache-live-tokens"),
    ],
)
def test_a_fault_is_found_until_it_is_fixed(tmp_path, arch, oracle, faulty, fixed, scenario):
    hunts = [start_hunt(tmp_path, each, [arch], "--oracle", oracle) for each in (faulty, fixed)]
    before, after = map(Report.of, hunts)
    assert scenario in known(before).values()
    assert (after.document["findings"], after.document["checked"]) == ([], [arch])


def test_a_findings_script_needs_only_mlx_lm_and_its_scenario_can_be_bisected(tmp_path):
    options = ("--oracle", "batch", "--examples", "6", "--seed", "3")
    one, again = map(
        Report.of, [start_hunt(tmp_path, "0.31.3", ["qwen3_next"], *options) for _ in "12"]
    )
    cases = [[(f["case"], f["detail"]) for f in each.document["findings"]] for each in (one, again)]
    assert cases[0] == cases[1]
    finding = one.document["findings"][0]

    def run_script(release):
        command = [Environment(release).ensure(), "-I", finding["script"]]
        variables = {"MLX_DISABLE_COMPILE": "1"}
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    faulty, fixed = run_script("0.31.3"), run_script("0.32.0")
    assert faulty.returncode == 1 and finding["detail"] in faulty.stderr
    assert (fixed.returncode, fixed.stdout) == (0, "No difference.\n")

    config = Path(finding["scenario_file"]).with_name("stopgap.toml")
    call = ("bisect", finding["id"], "0.31.3", "0.32.0", "--config", config, "--json")
    found = Report.of(start_stopgap(tmp_path, *call)).document
    assert (found["change"], found["first"]) == ("fixed", "0.32.0")


def test_a_stored_hunt_opens_again_with_its_scripts(newest, folder):
    text, _ = start_stopgap(folder, "report", "--out", "again").communicate()
    assert "Architectures checked: 4 of 4" in text
    assert "padding-jamba: jamba; apply() mends it" in text
    script = Path(newest.document["findings"][0]["script"])
    (copy,) = (folder / "again").glob(f"*.findings/{script.name}")
    assert copy.read_text() == script.read_text()


@pytest.mark.parametrize("change", [{"arch": "../up"}, {"arguments": {"a=print(1),b": 1}}])
def test_a_stored_case_cannot_become_a_path_or_code(newest, tmp_path, change):
    document = json.loads(json.dumps(newest.document))
    document["hunts"][0]["findings"][0]["case"] |= change
    (tmp_path / "edited.json").write_text(json.dumps(document))
    assert Report.of(start_stopgap(tmp_path, "report", "edited.json", "--json")).status == 2


NEW_ARCHITECTURE = """
import os, signal, time
from . import qwen3
from .qwen3 import ModelArgs

class Model(qwen3.Model):
    def refuse(self):
        raise ValueError("too long for me")

    def __call__(self, inputs, cache=None):
        {}
        return super().__call__(inputs, cache)
"""
PLANTED = {
    "crashes": "if inputs.shape[1] > 3: os.kill(os.getpid(), signal.SIGSEGV)",
    "hangs": "if inputs.shape[1] > 3: time.sleep(600)",
    "forgets": "if cache and cache[0].offset == 6: cache[0].trim(1)",
    "raises": "if cache and cache[0].offset > 6: [][0]",
    "constant": "inputs = inputs * 0",
    "refuses": "if inputs.shape[1] > 3: self.refuse()",
    "sound": "pass",
}


def test_new_architectures_need_no_edit_and_one_that_fails_does_not_stop_the_rest(tmp_path):
    fork = shutil.copytree(sources.of_release("0.32.2"), tmp_path / "fork")
    for arch, line in PLANTED.items():
        (fork / "mlx_lm" / "models" / f"{arch}.py").write_text(NEW_ARCHITECTURE.format(line))
    assert {*PLANTED} < {*architectures_in(fork)}

    report = hunt(tmp_path, fork, PLANTED, "--oracle", "uncached", "--timeout", "15")

    assert known(report) == {"forgets-cached-reply": None, "raises-cached-IndexError": None}
    assert all(each["confirmed"] and not each["mended"] for each in report.document["findings"])
    assert (report.status, report.document["checked"]) == (1, ["forgets", "raises", "sound"])
    whys = {each["arch"]: each["why"] for each in report.document["skipped"]}
    assert re.match(r"the worker crashed \(Segmentation fault.* in cached, on ", whys["crashes"])
    assert "hung for 15 s" in whys["hangs"] and "hardly depends" in whys["constant"]
    assert re.search(r"in \d+ of 16 cases: too long for me", whys["refuses"])


UNWINDOWED = """
from mlx_lm.models.cache import RotatingKVCache
RotatingKVCache.to_quantized = lambda self, **_: self
"""


def test_a_patched_hunt_has_the_projects_patches_too(tmp_path):
    (tmp_path / "mine.py").write_text(UNWINDOWED)
    entry = 'id = "mine"\ninstall = "mine"\nscenarios = ["kv-bits-sliding-window"]'
    (tmp_path / "pyproject.toml").write_text(f"[[tool.stopgap.patch]]\n{entry}")
    options = "--patched", "--oracle=quantized", "--examples=3"
    report = hunt(tmp_path, "0.32.2", ["gemma3_text", "falcon_h1"], *options)
    assert known(report) == {"falcon_h1-quantized-layers": "kv-bits-nested"}
    assert (report.document["own_patches"], report.status) == (["mine"], 0)


def test_rounding_that_tips_the_choice_of_an_expert_is_no_finding(tmp_path):
    report = hunt(tmp_path, "0.32.2", ["granitemoe"], "--oracle=quantized")
    assert (report.document["findings"], report.document["checked"]) == ([], ["granitemoe"])


def test_what_the_time_budget_leaves_out_is_not_checked(tmp_path):
    report = hunt(tmp_path, "0.32.2", [], "--time-budget", "1")
    assert (report.status, report.document["checked"]) == (3, [])
    assert [each["why"] for each in report.document["skipped"]] == ["the time budget ran out"] * 126


def test_an_interrupted_hunt_keeps_what_it_has(tmp_path):
    archs, options = ["llama", "qwen3", "gemma3n", "gemma4"], ("--oracle=uncached", "--jobs=1")
    process = start_hunt(tmp_path, "0.31.3", archs, *options)
    next(line for line in process.stderr if line.startswith("[1/4]"))
    process.send_signal(signal.SIGINT)
    report = Report.of(process)
    assert (report.status, report.document["checked"][0]) == (130, "llama")
    assert report.document["skipped"][-1] == {"arch": "gemma4", "why": "the hunt was interrupted"}


def test_a_real_configuration_is_shrunk_and_keeps_its_kinds_of_layer(tmp_path):
    text = {
        "model_type": "gemma3_text",
        "hidden_size": 5376,
        "num_hidden_layers": 62,
        "sliding_window": 1024,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "query_pre_attn_scalar": 168,
    }
    config = {"model_type": "gemma3", "text_config": text, "vision_config": {"hidden_size": 1152}}
    (tmp_path / "config.json").write_text(json.dumps(config), "utf-8-sig")

    report = hunt(tmp_path, "0.31.3", [], "--model", ".", "--oracle", "speculative")

    finding = by_id(report)["gemma3-speculation-reply"]
    small = finding["case"]["config"]["text_config"]
    assert (small["hidden_size"], small["num_hidden_layers"], small["sliding_window"]) == (32, 4, 8)
    assert (small["rope_scaling"], small["query_pre_attn_scalar"]) == (text["rope_scaling"], 168)
    assert finding["caches"] == ["KVCache", "RotatingKVCache"]


def test_a_real_configurations_unread_keys_are_named(tmp_path):
    sizes = ["hidden_size", "intermediate_size", "vocab_size"]
    config = dict.fromkeys(sizes, 4096) | {"num_attention_heads": 32, "num_hidden_layers": 32}
    config |= {"model_type": "llama", "rms_norm_eps": 1e-5, "hidden_act": "gelu", "mine": 1}
    config["rope_parameters"] = {"rope_type": "default", "rope_theta": 500000}
    (tmp_path / "config.json").write_text(json.dumps(config))
    options = "--model", ".", "--oracle", "config"
    hunts = [start_hunt(tmp_path, "0.32.2", [], *options, *more) for more in ([], ["--patched"])]
    unread = [Report.of(each).document["unread_keys"] for each in hunts]
    assert unread == [["hidden_act", "rope_parameters"], ["hidden_act"]]


def test_a_type_that_transformers_does_not_know_is_not_compared(tmp_path):
    report = hunt(tmp_path, "0.32.2", ["plamo"], "--oracle", "config")
    assert (report.status, report.document["checked"]) == (3, [])
    assert "transformers does not know" in report.document["refused"][0]["why"]


@pytest.mark.parametrize(
    ("options", "config", "cause"),
    [
        (["--arch", "jambo"], None, "the nearest is 'jamba'"),
        (["--arch", "cache"], None, "unknown architecture 'cache'"),
        (["-t", "0.31.3"], None, "one target"),
        (["--model", "config.json", "--arch", "llama"], "{}", "leave out --arch"),
        (["--model", "missing.json"], None, "there is no file"),
        (["--model", "config.json"], "{", "is not JSON"),
        (["--model", "config.json"], "[]", "has no model_type"),
        (["--model", "config.json"], '{"model_type": "bert"}', "unknown architecture 'bert'"),
    ],
)
def test_a_wrong_call_names_its_cause(tmp_path, options, config, cause):
    if config:
        (tmp_path / "config.json").write_text(config)
    report = hunt(tmp_path, "0.32.2", [], *options)
    assert report.status == 2 and cause in report.document["error"]


@pytest.mark.parametrize("needs_spare_room", [True, False])
def test_only_the_fault_of_spare_room_is_known_on_a_chunked_cache(needs_spare_room):
    case = Case("llama4", {}, 0, "cached", {}, differs="reply")
    finding = Finding(case.id, "llama4", "uncached", case, "", ("ChunkedKVCache",))
    candidates = candidates_for(replace(finding, needs_spare_room=needs_spare_room))
    assert ("chunked-cache-live-tokens" in candidates) == needs_spare_room
