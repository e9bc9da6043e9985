"""A project that patches mlx-lm by rewriting its files. Each test has a release of its own."""

import pytest

from helpers import Report, files_in, needs, start_stopgap
from stopgap_harness.targets.environments import Environment
from stopgap_harness.targets.installed import files_of_mlx_lm

EDITS = """
import contextlib, os, pathlib, shutil, subprocess
import mlx_lm

models = pathlib.Path(mlx_lm.__file__).parent / "models"
"""
IN_PYTHON = """
for edit in (
    lambda: shutil.copy2(models / "phi.py", models / "phi.py.bak"),
    lambda: shutil.copy2(__file__, models / "phi.py"),
    lambda: (models / "mine.py").write_text(""),
    lambda: os.replace(shutil.copy(__file__, "draft"), models / "olmo.py"),
    lambda: (models / "gpt2.py").unlink(),
):
    with contextlib.suppress(PermissionError):
        edit()
"""
BY_A_PROGRAM = 'subprocess.run(["cp", __file__, models / "phi.py"], check=True)'


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """With a cache of its own, so that no other test can meet an edit."""
    monkeypatch.setenv("STOPGAP_CACHE_DIR", str(tmp_path / "cache"))

    def run(edit):
        files = {"shop/__init__.py": EDITS + edit, "pyproject.toml": needs("mlx-lm==0.32.1")}
        folder = files_in(tmp_path / "shop", files)
        arguments = "upgrade", "0.32.2", "--json", "--no-models"
        return Report.of(start_stopgap(folder, *arguments, SHARED_FORKS=""))

    return run


def edited_in(cache):
    """Each file that differs from the release's."""
    for environment in cache.glob("envs/*/lib/*/site-packages"):
        (record,) = environment.glob("mlx_lm-*.dist-info")
        release = Environment(record.stem.removeprefix("mlx_lm-")).code()
        names = {
            file.relative_to(home)
            for home in (environment, release)
            for file in home.glob("mlx_lm/models/*.*")
        }
        for name in names:
            ours, theirs = environment / name, release / name
            if not (ours.exists() and theirs.exists() and ours.read_bytes() == theirs.read_bytes()):
                yield environment.parents[2], name.name


def test_an_edit_is_refused_and_listed(upgrade, tmp_path):
    report = upgrade(IN_PYTHON)
    files = [each.partition(":")[0] for each in report.document["unchecked"] if "on disk" in each]
    assert files == [f"mlx_lm/models/{each}.py" for each in ("gpt2", "mine", "olmo", "phi")]
    assert (report.document["project"]["modules"], [*edited_in(tmp_path / "cache")]) == (1, [])


def test_an_edit_by_another_program_gives_no_answer_and_does_not_last(upgrade, tmp_path):
    report = upgrade(BY_A_PROGRAM)
    assert report.status == 3 and "edited mlx-lm's phi.py" in report.document["error"]
    edited = dict(edited_in(tmp_path / "cache"))
    assert {*edited.values()} == {"phi.py"}
    for environment in edited:
        assert not (environment / "ready").exists()
        assert {file.stat().st_nlink for file in files_of_mlx_lm(environment)} == {1}
