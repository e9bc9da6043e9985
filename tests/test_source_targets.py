"""Commits, pull requests, folders and interpreters as targets."""

import signal
import subprocess
import sys

import pytest
from uv import find_uv_bin

from helpers import Report, start_stopgap, wait_until
from histories import Repository, tree_of
from stopgap_harness.targets import declared, git, locks
from stopgap_harness.targets.companions import Companions, companions_for
from stopgap_harness.targets.environments import Environment
from stopgap_harness.targets.names import Names

ALIGNMENT, XTC = "batch-row-alignment", "xtc-row-threshold"


def files_in(folder):
    return {file: file.lstat().st_mtime_ns for file in folder.rglob("*")}


def test_the_code_decides_and_not_its_label(project, tmp_path):
    faulty = tree_of("0.31.3", tmp_path / "fau lty", label="0.32.0")
    fixed = tree_of("0.32.0", tmp_path / "fixé", label="0.31.3")
    before = files_in(faulty)

    report = project.run("-t", faulty, "-t", fixed / "mlx_lm", "-s", "thinking-budget-order")

    assert report.verdict(str(faulty), ALIGNMENT) == ("needed", True)
    mended = report.result("thinking-budget-order", "gated", target=str(faulty))
    assert mended["metrics"]["reasoning_tokens"] == 300
    assert report.verdict(str(fixed), ALIGNMENT) == ("droppable", False)
    assert (report.status, report.document["patches"][0]["drop_from"]) == (0, None)
    assert files_in(faulty) == before


def test_a_pull_request_of_a_fork_runs_without_the_users_tokens(project, history):
    project.add_scenarios("""
@scenario("trial-secrets")
def test_secrets():
    expect([name for name, value in os.environ.items() if "s3cr3t" in value], [])
""")
    secrets = dict.fromkeys(["GITHUB_TOKEN", "HF_TOKEN", "MLX_API_KEY", "MY_LOGIN"], "s3cr3t")
    report = project.run(
        *("--repo", history.folder.as_uri(), "-t", "pr:7", "-t", "git:v0.31.3"),
        *("-s", "xtc-batch-rows", "-s", "trial-secrets"),
        **secrets,
    )
    fix, release = history.commits["Take XTC by row"], history.commits["Release 0.31.3"]
    assert [(each["id"], each["commit"]) for each in report.document["targets"]] == [
        (fix, fix),
        (release, release),
    ]
    assert report.verdict(fix, XTC) == ("droppable", False)
    assert report.verdict(release, XTC) == ("needed", True)
    assert (report.status, report.result("trial-secrets", target=fix)["outcome"]) == (0, "holds")


def test_every_way_to_name_a_commit(history):
    fix, url = history.commits["Take XTC by row"], history.folder.as_uri()
    for repo in (url, str(history.folder)):
        names = ["pr:7", "git:fix/xtc", f"git:{fix}", f"git:{fix[:8]}", f"git+{url}@fix/xtc"]
        assert {Names(repo).target(name).id for name in names} == {fix}
    assert Names().target(f"git+{url}").id == history.commits["Release 0.32.0"]


def test_a_branch_that_has_moved_is_fetched_anew(history):
    for subject in ("Release 0.31.3", "Release 0.31.2"):
        history.git("branch", "--force", "moving", history.commits[subject])
        assert Names(history.folder.as_uri()).target("git:moving").id == history.commits[subject]


def test_a_folder_is_taken_with_its_uncommitted_changes(history, tmp_path):
    history.git("clone", "--quiet", ".", tmp_path)
    clean = Names().target(str(tmp_path))
    (tmp_path / "mlx_lm" / "new.py").write_text("")
    changed = Names().target(str(tmp_path))
    assert [each.describe("cpu").uncommitted for each in (clean, changed)] == [False, True]
    assert [(each.source / "mlx_lm/new.py").exists() for each in (clean, changed)] == [False, True]
    assert changed.commit == history.commits["Release 0.32.0"]


def test_an_interpreter_is_left_exactly_as_it_was(project, tmp_path):
    venv, uv = tmp_path / "their venv", find_uv_bin()
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, venv], check=True)
    wanted = ["mlx-lm", "mlx[cpu]" if sys.platform == "linux" else "mlx"]
    lock = locks.lock_file("0.31.3")
    subprocess.run([uv, "pip", "install", "-q", "-p", venv, "-c", lock, *wanted], check=True)
    before = files_in(venv)

    report = project.run("-t", venv / "bin" / "python", "-s", "server-processor-order")

    assert report.verdict(str(venv / "bin" / "python"), ALIGNMENT) == ("needed", True)
    assert (report.status, report.document["targets"][0]["mlx"]) == (0, "0.31.2")
    assert files_in(venv) == before

    (next(venv.glob("lib/*/site-packages")) / "patches.pth").write_text("import mlx_lm")
    patched_already = project.run("-t", venv, "-s", "mixed-processor-slots")
    assert (
        "imports mlx_lm as it starts" in patched_already.result("mixed-processor-slots")["detail"]
    )


def test_requirements_are_read_and_never_run(tmp_path):
    (tmp_path / "setup.py").write_text(
        'raise SystemExit\nLEAST = "0.31.2"\n'
        "setup(install_requires=[f\"mlx>={LEAST}; platform_system == 'Darwin'\", 'numpy', f(), "
        "\"pywin32; os_name == 'nt'\"])"
    )
    assert declared.requirements(tmp_path) == ["mlx>=0.31.2", "numpy"]


def test_commits_share_an_environment_where_their_requirements_allow():
    assert companions_for(["mlx>=0.31.2", "numpy"], []) == Environment("0.32.2")
    assert companions_for(["mlx>=0.32.1"], ["mlx==0.31.2"]) == Environment("0.31.3")
    assert companions_for(["mlx>=0.31", "six"], []) == companions_for(["six", "numpy"], [])
    assert companions_for(["six"], []) == Companions(("six",))
    assert "six==" in Companions(("six",)).lock()


@pytest.mark.parametrize(
    ("target", "status", "cause"),
    [
        ("git:nowhere", 2, "no branch, tag or commit 'nowhere'"),
        ("git:" + "1" * 40, 2, "no branch, tag or commit"),
        ("git:--upload-pack=touch pwned", 2, "is not a git ref"),
        ("git:$(touch pwned)", 2, "no branch, tag or commit"),
        ("git:", 2, "is not a git ref"),
        ("pr:8", 2, "no pull request 8"),
        ("pr:seven", 2, "is not like pr:1225"),
        ("git+--upload-pack=touch pwned@main", 2, "nor a git URL"),
        ("git+http://me:s3cr3t@127.0.0.1:PORT/fork@main", 3, "cannot fetch from http://127.0.0.1"),
        ("git+http://s3cr3t@127.0.0.1:PORT/fork?key=s3cr3t", 3, "cannot fetch"),
        ("git+http://me:s3/cr3t@127.0.0.1/fork@main", 2, "wrong host or port"),
        ("ssh://me:s3cr3t@127.0.0.1/fork", 2, "not a release number"),
        (".", 2, "is not mlx-lm"),
        ("~no-such-user/fork", 2, "no folder or interpreter"),
        ("d78bf58e", 2, "write git:d78bf58e"),
        ("./nowhere", 2, "no folder or interpreter"),
        (sys.executable, 2, "has no mlx-lm"),
        (__file__, 2, "not named like a Python"),
    ],
)
def test_a_wrong_target_gets_one_line(history, tmp_path, port, target, status, cause):
    target = target.replace("PORT", str(port))
    process = start_stopgap(tmp_path, "run", "--repo", history.folder.as_uri(), "-t", target)
    _, stderr = process.communicate()
    assert (process.returncode, len(stderr.splitlines())) == (status, 1)
    assert cause in stderr and "cr3t" not in stderr
    assert not list(tmp_path.iterdir())


def test_an_interrupted_run_is_resumed_only_when_asked(project, tmp_path):
    runs, gate = project.folder / "runs", project.folder / "gate"
    project.add_scenarios(f"""
@scenario("trial-counted")
def test_counted():
    with open({str(runs)!r}, "a") as file:
        file.write("g" if "mlx_stopgap" in sys.modules else "s")
    while "mlx_stopgap" in sys.modules and not os.path.exists({str(gate)!r}):
        time.sleep(0.05)
    expect(1, 1)
""")
    arguments = ("-t", tree_of("0.32.2", tmp_path / "fork"), "-s", "trial-counted", "--jobs", "1")
    interrupted = project.start(*arguments)
    wait_until(lambda: runs.exists() and runs.read_text() == "sg")
    busy = Report.of(start_stopgap(project.folder, "cache", "prune", "--json"))
    interrupted.send_signal(signal.SIGINT)
    assert "--resume" in interrupted.communicate()[1]
    assert "a run is using the cache" in busy.document["error"]
    gate.touch()

    resumed = project.run(*arguments, "--resume")
    assert (resumed.status, runs.read_text()) == (0, "sgg")
    assert resumed.document["targets"][0]["mlx"] == "0.32.5"
    project.run(*arguments, "--resume")
    assert runs.read_text() == "sggsg"


def test_a_pull_requests_ref_follows_a_new_push(tmp_path):
    remote = Repository(tmp_path / "remote")
    for subject in ("First", "Second"):
        remote.change(subject, "file", subject)
        remote.git("update-ref", "refs/pull/1/head", "HEAD")
        copy = git.Repository(tmp_path / "copy", "remote", remote.folder.as_uri())
        assert copy.commit("refs/pull/1/head") == remote.commits[subject]
        copy.pull_request(1)
