"""`stopgap compare`, and `bisect` and `upgrade` on models. No real speed is asserted here."""

import asyncio
import json
import math
import random
import shutil
import signal
from dataclasses import replace
from types import SimpleNamespace

import pytest

from helpers import Report, made_up_run, start_stopgap
from histories import Repository, tree_of
from stopgap_harness.bench import timing
from stopgap_harness.bench.throughput import step_from
from stopgap_harness.compare.findings import Findings, Ratio, Replies
from stopgap_harness.compare.questions import SpeedQuestion
from stopgap_harness.compare.speed import DECODE, Stopwatch, blame
from stopgap_harness.compare.subjects import BUILT_IN
from stopgap_harness.records.benchmarks import Throughput, ThroughputComparison
from stopgap_harness.reports import charts, markdown, models, releases
from stopgap_harness.served_model.folder import write_model

RELEASE = "0.32.2"
OTHER_ROPE = """
_made = Attention.__init__

def _with_another_base(self, args):
    args.rope_theta = 50.0
    _made(self, args)

Attention.__init__ = _with_another_base
"""


def compare(folder, *arguments):
    return Report.of(start_stopgap(folder, "compare", "--json", *arguments))


def by_model(report):
    return {each["model"]: each for each in report.document["replies"]}


def fork_with(folder, appended):
    for file, code in appended.items():
        with (folder / "mlx_lm" / file).open("a") as source:
            source.write(code)
    return folder


def test_two_releases(tmp_path):
    archs = "qwen3,internlm3,llama4,olmo_hybrid"
    report = compare(tmp_path, "0.31.3", RELEASE, "--arch", archs, "--no-speed")
    found = by_model(report)
    assert [each["finding"] for each in found.values()] == ["same", "changed", "changed", "new"]
    assert (report.status, report.document["speed"]) == (1, [])
    assert found["qwen3"]["saved_cache"] is False
    assert found["internlm3"]["same_top_token"] < 0.5 < found["internlm3"]["largest_gap"]
    assert "models/internlm3.py" in found["internlm3"]["changed_files"]
    assert found["internlm3"]["bisect"].endswith(f"--replies 0.31.3 {RELEASE} --arch internlm3")


def test_each_kind_of_harm_in_a_fork_costs_only_its_model(tmp_path):
    harms = {
        "models/qwen3.py": OTHER_ROPE,
        "models/gemma.py": "\nModel.sanitize = lambda self, weights: {}\n",
        "models/phi.py": "\nimport os\nos._exit(7)\n",
    }
    fork = fork_with(tree_of(RELEASE, tmp_path / "fork"), harms)
    (fork / "mlx_lm/models/gpt2.py").unlink()
    report = compare(tmp_path, RELEASE, fork, "--arch=phi,qwen3,gemma,gpt2,qwen2", "--no-speed")
    found = by_model(report)
    stopped = [model for model, each in found.items() if each["finding"] == "stopped_loading"]
    assert stopped == ["phi", "gemma", "gpt2"]
    assert found["qwen3"]["changed_files"] == ["models/qwen3.py"]
    assert (found["qwen3"]["finding"], found["qwen3"]["saved_cache"]) == ("changed", False)
    assert (found["qwen2"]["finding"], found["qwen2"]["saved_cache"]) == ("same", True)


def test_a_target_that_cannot_start_is_no_answer(tmp_path):
    fork = fork_with(tree_of(RELEASE, tmp_path / "fork"), {"utils.py": "\nraise KeyError('oops')"})
    report = compare(tmp_path, RELEASE, fork, "--arch", "qwen3")
    assert report.status == 3 and "oops" in by_model(report)["qwen3"]["reason"]
    assert report.document["speed"][0]["ratio"] is None


def test_a_projects_models_are_a_config_alone_and_real_weights(tmp_path):
    config = {"model_type": "llama", "hidden_size": 4096, "num_hidden_layers": 32}
    config |= {"intermediate_size": 9, "num_attention_heads": 32, "rms_norm_eps": 1e-5}
    for name, bias in (("biased", True), ("plain", False)):
        (tmp_path / name).mkdir()
        text = json.dumps(config | {"vocab_size": 128256, "mlp_bias": bias})
        (tmp_path / name / "config.json").write_text(text)
    write_model(tmp_path / "real")
    (tmp_path / "pyproject.toml").write_text('[tool.stopgap]\nmodels = ["biased", "plain", "real"]')
    harms = {
        "models/llama.py": "\n_mlp = MLP.__call__\n"
        "MLP.__call__ = lambda self, x: _mlp(self, x) * (1 + ('bias' in self.up_proj))\n",
        "tokenizer_utils.py": "\n_chat = TokenizerWrapper.apply_chat_template\n"
        "TokenizerWrapper.apply_chat_template = lambda *a, **k: _chat(*a, **k) + '?'\n",
    }
    fork = fork_with(tree_of(RELEASE, tmp_path / "fork"), harms)
    found = by_model(compare(tmp_path, RELEASE, fork, "--no-speed"))
    assert {model: each["differences"] for model, each in found.items()} == {
        "biased": ["distributions"],
        "plain": [],
        "real": ["prompt tokens"],
    }
    reply = found["real"]["first_different_reply"]
    assert reply["from"] != reply["to"]


def with_logits(change):
    """For a fork of llama, where `logits` and `cache` are at hand."""
    return (
        "\n_call = Model.__call__\n"
        "def _changed(self, inputs, cache=None, **options):\n"
        "    logits = _call(self, inputs, cache, **options)\n"
        f"    return {change}\n"
        "Model.__call__ = _changed\n"
    )


def two_forks(folder, old, new):
    codes = {"old": old, "new": new}
    return [fork_with(tree_of(RELEASE, folder / n), {"models/llama.py": codes[n]}) for n in codes]


def test_greedy_replies_that_part_within_rounding_are_shown(tmp_path):
    tie = "logits * 0 + mx.zeros(logits.shape[-1]).at[mx.array([97, 98])].add(mx.array({}))"
    forks = two_forks(tmp_path, *(with_logits(tie.format(w)) for w in ([9.0003, 9], [9, 9.0003])))
    words = (*forks, "--model", write_model(tmp_path / "real"), "--no-speed")
    (found,) = compare(tmp_path, *words).document["replies"]
    assert (found["finding"], found["first_different_token"]) == ("same", 1)
    assert [found["first_different_reply"][end] for end in ("from", "to")] == ["a" * 16, "b" * 16]
    text = markdown.to_comment(models.sections(Findings([Replies(**found)])))
    assert "part at token 1" in text and "b" * 16 in text and "Replies are the same" not in text


def test_real_weights_with_no_window_are_read_past_the_first_room_of_a_cache(tmp_path):
    forks = two_forks(
        tmp_path, "", with_logits("logits * (1 + (bool(cache) and cache[0].offset > 256))")
    )
    report = compare(tmp_path, *forks, "--model", write_model(tmp_path / "real"), "--no-speed")
    assert report.document["replies"][0]["finding"] == "changed"


OUT_OF_MEMORY = "[METAL] Command buffer execution failed: Insufficient Memory (00000008)"
RAISES = f"\ndef _fail(*_, **__): raise RuntimeError({OUT_OF_MEMORY!r})\nModel.__call__ = _fail\n"
ABORTS = f"\nimport os\nModel.__call__ = lambda *_, **__: (print({OUT_OF_MEMORY!r}), os.abort())\n"


@pytest.mark.parametrize(
    ("old", "new"), [(RAISES, ""), ("", RAISES), ("", ABORTS)], ids=["from", "to", "to, aborting"]
)
def test_a_lack_of_memory_leaves_a_model_unchecked(tmp_path, old, new):
    model = write_model(tmp_path / "real")
    words = (*two_forks(tmp_path, old, new), "--model", model, "--arch=qwen3", "--no-speed")
    report = compare(tmp_path, *words)
    found = by_model(report)[str(model)]
    assert (report.status, found["finding"]) == (3, "unchecked")
    assert "ran out of memory" in found["reason"]


@pytest.mark.parametrize(
    ("free_gb", "working_set_mb", "copies"), [(15, 11453, 1), (9, 50000, 1), (40, 50000, 4)]
)
def test_only_as_many_copies_are_timed_together_as_surely_fit(
    tmp_path, monkeypatch, free_gb, working_set_mb, copies
):
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.truncate(5_600_000_000)
    monkeypatch.setattr(timing, "free_memory_bytes", lambda: free_gb * 10**9)
    plan = SimpleNamespace(weights=SimpleNamespace(folder=tmp_path), device="metal")
    pool = SimpleNamespace(plan=plan, facts={RELEASE: {"working_set_mb": working_set_mb}})
    assert asyncio.run(timing.copies_that_fit(pool, None)) == copies


def test_an_interrupt_keeps_the_figures_so_far(project):
    project.edit("stopgap_harness/system/progress.py", "BETWEEN_LINES = 5", "BETWEEN_LINES = 0")
    process = project.start(RELEASE, RELEASE, "--arch", "qwen2", command="compare")
    next(line for line in process.stderr if line.startswith("[3/"))
    process.send_signal(signal.SIGINT)
    report = Report.of(process)
    (speed,) = report.document["speed"]
    assert (report.status, by_model(report)["qwen2"]["finding"]) == (130, "same")
    assert 0 <= speed["low"] <= speed["ratio"] <= speed["high"] and speed["peak_memory_mb"]["to"]


def test_bisect_names_the_commit_that_changed_the_replies(tmp_path):
    history = Repository(tmp_path / "clone")
    file = "mlx_lm/models/qwen3.py"
    sound = (tree_of(RELEASE, history.folder) / file).read_text()
    for subject, more in (("Start", ""), ("Reword", "# So."), ("Move", OTHER_ROPE)):
        history.change(subject, file, sound + more)
    history.change("Go on", "NEWS", "more")
    words = (history.commits["Start"], "--arch", "qwen3", "main", "--repo", history.folder)
    found = Report.of(start_stopgap(tmp_path, "bisect", "--json", "--replies", *words))
    assert (found.status, found.document["first"]) == (0, history.commits["Move"])


@pytest.mark.parametrize(("models", "status"), [('["qwen3"]', 1), ("[]", 0)])
def test_upgrade_fails_only_for_the_projects_models(tmp_path, models, status):
    old = tree_of(RELEASE, tmp_path / "old")
    for file in (old / "mlx_lm/models").glob("*.py"):
        if "\nclass Model(" in file.read_text() and file.stem not in ("llama", "qwen3"):
            file.unlink()
    fork = fork_with(shutil.copytree(old, tmp_path / "fork"), {"models/qwen3.py": OTHER_ROPE})
    (folder := tmp_path / "project").mkdir()
    (folder / "pyproject.toml").write_text(f"[tool.stopgap]\nmodels = {models}")
    words = ("upgrade", old, fork, "-s", "xtc-batch-rows", "--no-speed")
    process = start_stopgap(folder, *words)
    page, _ = process.communicate()
    assert process.returncode == status and "- qwen3: other distributions" in page


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["compare", RELEASE, RELEASE, "--arch", "lama"], "llama"),
        (["compare", RELEASE, RELEASE, "--model", "./nowhere"], "nowhere"),
        (["compare", RELEASE, RELEASE, "--prompts", "nowhere"], "nowhere"),
        (["compare", RELEASE, "http://127.0.0.1:1"], "URL"),
        (["bisect", "--replies", "0.31.3", RELEASE], "name one model"),
        (["bisect", "--speed", "sampler-order", "0.31.3", RELEASE], "one of SCENARIO"),
    ],
)
def test_a_wrong_call(tmp_path, words, cause):
    refused = Report.of(start_stopgap(tmp_path, *words, "--json"))
    assert refused.status == 2 and cause in refused.document["error"]


class Simulated(Stopwatch):
    """A target is its true speed. A process is off by 3% for life, and a round by 10% more."""

    chance = random.Random(0)

    async def times(self, speeds):
        sides = [[] for _ in speeds]
        for count in range(1, self.looks[-1] + 1):
            for side, speed in zip(sides, speeds, strict=True):
                own = speed * self.chance.lognormvariate(0, 0.03)
                side.append([own * self.chance.lognormvariate(0, 0.1) for _ in range(16)])
            if count in self.looks:
                metrics = (DECODE, "prefill_tokens_per_s", "peak_memory_mb")
                yield [dict.fromkeys(metrics, side) for side in sides], True


def simulated():
    Simulated.chance.seed(0)
    return Simulated(None, BUILT_IN, None)


@pytest.mark.parametrize(("speed", "fewest", "most"), [(1, 0, 2), (0.94, 185, 200)])
def test_how_often_a_loss_is_reported(speed, fewest, most):
    watch = simulated()

    async def finding():
        return [each async for each in watch.compare(1, speed)][-1].finding

    assert fewest <= sum(asyncio.run(finding()) == "slower" for _ in range(200)) <= most


@pytest.mark.parametrize(
    ("speed", "usual"), [(1, "same"), (0.85, "slower"), (math.sqrt(0.85), "inconclusive")]
)
def test_a_step_halfway_between_the_ends_is_not_guessed(speed, usual):
    watch = simulated()

    def outcome():
        question = SpeedQuestion(None, BUILT_IN)
        question._watch, question._ends, question._change = watch, (1, 0.85), "slower"
        return asyncio.run(question.ask(speed)).outcome

    assert sum(outcome() == usual for _ in range(50)) >= 45


HALF, NONE = Ratio("slower", 0.5, 0.45, 0.55), Ratio("inconclusive", 1, 0.9, 1.1)


@pytest.mark.parametrize(
    ("mlx", "mlx_lm", "cause"),
    [
        (HALF, NONE, "mlx"),
        (NONE, HALF, "mlx-lm"),
        (HALF, HALF, "both"),
        (HALF, replace(NONE, low=0.6), None),
        (NONE, NONE, None),
    ],
)
def test_a_package_is_named_only_if_the_other_is_cleared(mlx, mlx_lm, cause):
    assert blame(HALF, {"mlx": mlx, "mlx-lm": mlx_lm}) == cause


def test_a_whole_run_marks_and_plots_a_slower_release():
    sound = (False, "holds", None, "holds")
    step = step_from("1", [[100], [101], [99]], [[50], [51], [50]])
    timed = ThroughputComparison("1", 8, 12, ratio=1, low=1, high=1, timed_in="noon")
    run = replace(
        made_up_run({"1": sound, "2": sound}),
        throughput=(Throughput("1", "stock", 100, 99, 101), Throughput("2", "stock", 50, 49, 51)),
        throughput_comparisons=(timed, replace(timed, target="2", step=step)),
    )
    assert [row[0] for row in releases.table(run).rows] == ["1", "2 ↓"]
    assert "within a row" not in " ".join(releases.legend(run))
    assert [bar.text for bar in [*charts.decoding(run)][-1].bars] == ["0.50 (0.50-0.51) slower"]
    apart = (replace(timed, timed_in="dusk"), run.throughput_comparisons[1])
    assert "within a row" in " ".join(releases.legend(replace(run, throughput_comparisons=apart)))
