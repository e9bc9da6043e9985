"""Locks, environments, and releases that are not pinned."""

import json
import signal

import pytest

from helpers import Report, wait_until
from stopgap_harness.errors import NoAnswer
from stopgap_harness.targets import locks
from stopgap_harness.targets.environments import Environment
from stopgap_harness.targets.releases import PINNED


@pytest.mark.parametrize(("release", "mlx"), PINNED.items())
def test_a_lock_serves_both_platforms_and_holds_no_address(release, mlx):
    lock = locks.lock_file(release).read_text()
    assert {
        f"mlx-lm=={release}",
        f"mlx=={mlx}",
        f"mlx-cpu=={mlx} ; sys_platform == 'linux'",
        f"mlx-metal=={mlx} ; sys_platform == 'darwin'",
    } <= set(lock.splitlines())
    assert "/" not in lock


def test_the_apple_check_fails_where_there_is_no_wheel(monkeypatch):
    monkeypatch.setattr(locks, "OLDEST_MACOS", "12.0")
    with pytest.raises(NoAnswer, match="mlx"):
        locks.check_apple_wheels("0.31.3")


def test_a_release_that_is_not_pinned_runs_on_its_neighbours_mlx(project):
    report = project.run("-t", "0.30.6", "-s", "xtc-batch-rows")
    assert report.verdict("0.30.6", "xtc-row-threshold") == ("needed", True)
    assert report.document["targets"][0]["mlx"] == PINNED["0.30.7"]


def test_with_varies_a_companion_package(project):
    report = project.run("-t", "0.32.1", "--with", "mlx==0.32.5", "-s", "sampler-order")
    assert (report.status, report.document["targets"][0]["mlx"]) == (0, "0.32.5")


def test_an_environment_that_will_not_build_is_no_answer(project):
    process = project.start(
        *("-t", "0.32.2", "-p", "xtc-row-threshold"),
        STOPGAP_CACHE_DIR=project.folder / "cache",
        UV_OFFLINE=1,
        UV_NO_CACHE=1,
    )
    printed, said = process.communicate()
    assert "could not be tested" in said and "send us" not in said
    report = Report(process.returncode, json.loads(printed))
    assert report.document["host"].startswith("mlx-stopgap 0.")
    assert report.verdict("0.32.2", "xtc-row-threshold") == ("inconclusive", False)
    assert "would not build" in report.result("xtc-batch-rows")["detail"]
    assert report.status == 3


def test_it_runs_offline_once_the_environment_is_built(project):
    arguments = ("-t", "0.31.3", "-s", "sampler-order")
    assert project.run(*arguments).status == 0
    offline = project.run(*arguments, UV_OFFLINE=1, UV_NO_CACHE=1, HF_HUB_OFFLINE=1)
    assert offline.verdict("0.31.3", "batch-row-alignment") == ("needed", True)


def test_a_build_that_is_interrupted_is_redone_and_two_runs_share_it(project):
    cache = project.folder / "cache"
    arguments = ("-t", "0.31.3", "-s", "sampler-order")
    interrupted = project.start(*arguments, STOPGAP_CACHE_DIR=cache)
    wait_until(lambda: any(cache.glob("envs/*/lib/*/site-packages/pytest")))
    interrupted.send_signal(signal.SIGINT)
    assert Report.of(interrupted).status == 130
    assert not any(cache.glob("envs/*/ready"))

    both = [project.start(*arguments, STOPGAP_CACHE_DIR=cache) for _ in range(2)]

    for report in map(Report.of, both):
        assert report.verdict("0.31.3", "batch-row-alignment") == ("needed", True)
    assert len(list(project.folder.glob("reports/runs/*.json"))) == 2


def test_uv_overrides_cannot_swap_the_release(tmp_path, monkeypatch):
    override = 'override-dependencies = ["mlx-lm==0.32.2"]\n'
    (tmp_path / "pyproject.toml").write_text(f"[tool.uv]\n{override}")
    (tmp_path / "overrides.txt").write_text("mlx-lm==0.32.2")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UV_OVERRIDE", str(tmp_path / "overrides.txt"))
    assert "mlx-lm==0.30.6" in locks.lock_for("0.30.6", []).split()

    (tmp_path / "user.toml").write_text(override)
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "user.toml"))
    with pytest.raises(NoAnswer, match="another mlx-lm"):
        locks.lock_for("0.30.6", [])


def test_an_environment_that_holds_another_release_gives_no_verdict(project, monkeypatch):
    fixed = Environment("0.32.2")
    fixed.ensure()
    real_folder = fixed.folder
    monkeypatch.setenv("STOPGAP_CACHE_DIR", str(project.folder / "cache"))
    Environment("0.31.3").folder.symlink_to(real_folder)

    report = project.run("-t", "0.31.3", "-p", "empty-processor-slots")

    assert report.verdict("0.31.3", "empty-processor-slots") == ("inconclusive", True)
    assert "this is mlx-lm 0.32.2" in report.result("mixed-processor-slots")["detail"]
