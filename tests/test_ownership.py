"""We remove only what we made, and a file that we rewrite stays as its owner set it up."""

import json
import tempfile

import pytest

from helpers import Report, start_stopgap
from stopgap_harness.cli.support import record_failure
from stopgap_harness.running.remembered import Entry
from stopgap_harness.running.workspace import keep_kernels, remove_abandoned_workspaces
from stopgap_harness.system.machine import platform_name
from stopgap_harness.targets import sources
from stopgap_harness.targets.environments import Environment
from stopgap_harness.targets.git import Repository

USERS = [
    *("mine/notes", "repos/myproject/work.py", "repos/0123456789ab/HEAD", "repos/poetry.lock"),
    *("envs/mine/pyvenv.cfg", "envs/0.31.3-0123456789ab/pyvenv.cfg", "envs/tools-0123456789ab"),
    *("sources/0.31.3/mlx_lm/utils.py", f"sources/{'a' * 40}/work.py", "sources/.draft-chapter1/a"),
    *("bytecode/mine/a.pyc", "kernels/linux-6/Makefile", "kernels/mine.so", "errors/today.txt"),
    *(f"unfinished/{'a' * 32}", "errors/20260101T000000.000000Z.txt"),
    *("results/mine.csv", "results/1/mine.csv", f"results/0.31.3/{'a' * 32}"),
]


def write(folder, *names, text="mine"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_the_cache_is_listed_and_pruned_of_our_things_only(tmp_path, monkeypatch, history):
    cache = tmp_path / "cache"
    monkeypatch.setenv("STOPGAP_CACHE_DIR", str(cache))
    write(cache, *USERS)
    pinned, half_built = Environment("0.32.2").folder, Environment("0.30.6").folder
    write(pinned, "pyvenv.cfg", "ready", text="")
    write(half_built, "pyvenv.cfg", f"../{half_built.name}.lock", text="")
    repository = Repository.at(history.folder.as_uri())
    entry, results = cache / "unfinished" / ("b" * 32), cache / "results" / "0.31.1"
    for file in (entry, results / entry.name):
        Entry(file, may_be_read=False).write({})
    write(tmp_path, "worker/mlx/1.0/cpu/libA.so", "tree/mlx_lm/a.py")
    write(cache, "bytecode/usr/lib/os.cpython-312.pyc")
    keep_kernels(tmp_path / "worker")
    spare = [
        half_built,
        repository.folder,
        entry,
        results,
        record_failure(OSError()),
        cache / "usr",
    ]
    spare += [sources.of_commit(repository, repository.commit("HEAD"))]
    spare += [sources.of_folder(tmp_path / "tree"), sources.of_release("0.32.2")]

    def names(*arguments, key="entries"):
        report = Report.of(start_stopgap(tmp_path, "cache", *arguments, "--json"))
        return {entry["name"] for entry in report.document[key]}

    assert f"envs/{half_built.name}" in start_stopgap(tmp_path, "cache").communicate()[0]
    assert names("prune", key="removed") == {path.name for path in spare}
    assert names() == names("prune", "--all", key="removed") == {pinned.name, platform_name()}
    left = {str(file.relative_to(cache)) for file in cache.rglob("*") if file.is_file()}
    assert left == {*USERS, "in-use.lock"}


def test_a_folder_that_only_looks_like_a_workspace_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    write(tmp_path / "stopgap-thoughts", "workspace.lock", "notes.txt", text="")
    write(tmp_path / "stopgap-x1y2z3_4", "workspace.lock", "library/a.py", text="")
    remove_abandoned_workspaces()
    assert [each.name for each in tmp_path.iterdir()] == ["stopgap-thoughts"]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_linked_pyproject_keeps_its_link_and_its_mode(tmp_path, mode):
    real, link = tmp_path / "real.toml", tmp_path / "pyproject.toml"
    real.write_text("[project]\nname = 'shop'\n")
    real.chmod(mode)
    link.symlink_to(real)
    assert Report.of(start_stopgap(tmp_path, "new", "guard", "--json")).status == 0
    assert link.is_symlink() and "guard" in real.read_text()
    assert real.stat().st_mode & 0o777 == mode


def test_a_model_that_was_tuned_from_ours_is_not_overwritten(tmp_path):
    def status():
        return Report.of(start_stopgap(tmp_path, "model", "m", "--json")).status

    assert (status(), status()) == (0, 0)
    config = tmp_path / "m/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()), indent=4, sort_keys=True))
    write(tmp_path, "m/model.safetensors")
    assert (status(), (tmp_path / "m/model.safetensors").read_text()) == (2, "mine")
