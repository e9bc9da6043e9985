"""What a misbehaving scenario, a user's settings or an interrupt can cost."""

import signal

import pytest

from helpers import is_running, wait_until
from stopgap_harness.kit.http.process import untangled
from stopgap_harness.running.workspace import keep_kernels, lend_kernels, new_workspace

HOLDS = """
@scenario("trial-holds")
def test_holds():
    expect(1, 1)
"""


def test_a_crash_or_a_hang_costs_one_scenario(project):
    project.add_scenarios(
        """
@scenario("trial-crash")
def test_crash():
    print("last words")
    os.abort()

@scenario("trial-hang")
def test_hang():
    print("still here")
    time.sleep(1000)

@scenario("trial-exit")
def test_exit():
    os._exit(0)

@scenario("trial-pytest-exit")
def test_pytest_exit():
    pytest.exit("enough")
"""
        + HOLDS
    )
    project.add_scenarios(HOLDS.replace("trial-holds", "trial-import") + "os.abort()", "test_a.py")

    report = project.run("-t", "0.32.2", "-s", "trial-*", "--timeout", "15")

    crash, hang = report.result("trial-crash"), report.result("trial-hang")
    assert "crashed" in crash["detail"] and "last words" in crash["log"]
    assert "timed out" in hang["detail"] and "still here" in hang["log"]
    held = {row["scenario"] for row in report.document["results"] if row["outcome"] != "error"}
    assert held == {"trial-holds"}
    assert report.result("trial-holds")["outcome"] == "holds"
    assert report.status == 3


def test_only_an_expectation_gives_an_answer(project):
    near_misses = {
        "assert": "assert False",
        "skip": "pytest.importorskip('no_such_module')",
        "xfail": "pytest.xfail('later')",
        "nothing": "pass",
        "control": "control(False); expect(1, 2)",
        "metric": "record(speed=float('nan')); expect(1, 1)",
        "teardown": "request.addfinalizer(lambda: 1 / 0); expect(1, 1)",
    }
    source = "".join(
        f"@scenario('trial-{name}')\ndef test_{name}(record, request):\n    {body}\n"
        for name, body in near_misses.items()
    )
    source += """
@scenario("trial-cases")
@pytest.mark.parametrize("value", [2, 1])
def test_cases(value):
    expect(value, 1)
"""
    project.add_scenarios(source)
    report = project.run("-t", "0.32.2", "-s", "trial-*")
    outcomes = {name: report.result(f"trial-{name}")["outcome"] for name in near_misses}
    assert set(outcomes.values()) == {"error"}, outcomes
    assert report.result("trial-cases")["detail"] == "[2] value: expected 1, observed 2"


def test_the_users_settings_do_not_reach_a_worker(project):
    project.add_scenarios("""
@scenario("trial-pristine")
def test_pristine(record):
    import importlib.util
    record(patched="mlx_stopgap" in sys.modules, sees_host=bool(importlib.util.find_spec("uv")))
    expect(1, 1)
""")
    (project.folder / "pytest.ini").write_text("[pytest]\naddopts = -k nothing\n")
    (project.folder / "conftest.py").write_text("raise SystemExit\n")
    report = project.run(
        *("-t", "0.31.3", "-s", "trial-pristine", "-s", "sampler-order"),
        PYTEST_ADDOPTS="-k nothing",
        MLX_STOPGAP_DISABLE="all",
        TMPDIR=project.folder,
    )
    assert report.verdict("0.31.3", "batch-row-alignment") == ("needed", True)
    metrics = report.result("trial-pristine")["metrics"]
    assert (metrics["patched"], metrics["sees_host"], report.status) == (False, False, 0)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupt_leaves_no_process_and_no_report(project, ending):
    pids = project.folder / "pids"
    project.add_scenarios(f"""
@scenario("trial-hang")
def test_hang():
    import subprocess
    child = subprocess.Popen(["sleep", "600"])
    with open({str(pids)!r}, "a") as file:
        file.write(f"{{os.getpid()}} {{child.pid}} ")
    time.sleep(600)
""")
    process = project.start(
        "-t", "0.32.2", "-s", "trial-hang", "--jobs", "2", TMPDIR=project.folder, SHARED_FORKS=""
    )
    wait_until(lambda: pids.exists() and len(pids.read_text().split()) == 4)

    process.send_signal(ending)
    _, stderr = process.communicate(timeout=60)

    wait_until(lambda: not any(map(is_running, pids.read_text().split())), seconds=30)
    assert not list((project.folder / "reports" / "runs").iterdir())
    if ending != signal.SIGKILL:
        assert (process.returncode, stderr) == (130, "stopgap: interrupted\n")
    else:
        assert list(project.folder.glob("stopgap-*"))
        project.run("-t", "0.32.2", "-s", "xtc-reference", TMPDIR=project.folder)
    assert not list(project.folder.glob("stopgap-*"))


def test_only_the_workspaces_of_ended_runs_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (strangers := tmp_path / "stopgap-notes").mkdir()
    with new_workspace() as first, new_workspace():
        assert first.library.exists() and strangers.exists()


def test_a_log_record_inside_a_traceback_does_not_hide_a_servers_death():
    request = '127.0.0.1 - - [01/Jan/2026 10:00:00] "POST /v1/completions HTTP/1.1" 200 -\n'
    record = "2026-01-01 10:00:00,123 - INFO - Prompt processing progress: 9/10\n"
    lines = [f"Exception in thread T (_generate){request}", ":\n", f"ValueError{record}", ": no\n"]
    whole = ["Exception in thread T (_generate):\n", "ValueError: no\n"]
    assert list(untangled(lines)) == [request, whole[0], record, whole[1]]


@pytest.mark.parametrize(
    ("mlx", "lent"), [("1.0", {"1.0"}), ("3.0.dev1", {"1.0", "2.0"}), (None, {"1.0", "2.0"})]
)
def test_a_worker_is_lent_the_kernels_that_it_may_need(tmp_path, monkeypatch, mlx, lent):
    monkeypatch.setenv("STOPGAP_CACHE_DIR", str(tmp_path / "cache"))
    for version in ("1.0", "2.0"):
        (folder := tmp_path / "first/mlx" / version / "cpu").mkdir(parents=True)
        (folder / "kernel.so").touch()
    keep_kernels(tmp_path / "first")

    lend_kernels(tmp_path / "second", mlx)

    assert {file.parts[-3] for file in tmp_path.glob("second/mlx/*/cpu/kernel.so")} == lent
