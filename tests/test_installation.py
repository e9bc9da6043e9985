"""The project as its users get it: from a wheel, from a git URL, and through nox."""

import json
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from helpers import PACKAGES, ROOT

QUICK = ["-s", "sampler-order"]
SENTENCE = "batch-row-alignment: needed on 0.31.3; keep it."


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(source):
    call(find_uv_bin(), "build", "--wheel", cwd=source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    call("git", "init", "--quiet", cwd=source)
    call("git", "add", ".", cwd=source)
    settings = ["-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=no"]
    call("git", *settings, "commit", "--quiet", "--message", "test", cwd=source)
    return f"git+{source.as_uri()}"


def installed(folder, package):
    """A new environment with what `package` makes of a copy of this project."""
    source, venv = folder / "source", folder / "venv"
    for each in PACKAGES:
        shutil.copytree(ROOT / each, source / each)
    for file in ("pyproject.toml", "patches/pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / file, source / file)
    call(find_uv_bin(), "venv", "--python", sys.executable, venv, cwd=folder)
    call(find_uv_bin(), "pip", "install", "--python", venv, package(source), cwd=folder)
    shutil.rmtree(source)
    return venv


def test_the_patches_install_alone(tmp_path):
    venv = installed(tmp_path, lambda source: f"{git_url(source)}#subdirectory=patches")
    site = next(venv.glob("lib/*/site-packages"))
    assert {each.name for each in site.glob("[!_]*") if each.is_dir() and not each.suffix} == {
        "mlx_stopgap",
        "packaging",
    }
    assert not list(site.glob("*/entry_points.txt"))
    assert "usage" in call(venv / "bin" / "python", "-m", "mlx_stopgap", "--help", cwd=tmp_path)


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_command_works_from_any_folder(tmp_path, package):
    venv, elsewhere = installed(tmp_path, package), tmp_path / "else where"
    elsewhere.mkdir()

    assert SENTENCE in call(venv / "bin" / "stopgap", "run", "-t", "0.31.3", *QUICK, cwd=elsewhere)
    assert len(list(elsewhere.glob("reports/runs/*"))) == 4


@pytest.mark.parametrize(
    "arguments",
    [
        ["scenarios-mlxlm(0.31.3)", "--"],
        ["scenarios-mlxlm", "--", "-t", "v0.31.3"],
        ["scenarios-mlxlm", "--", "0.31.3"],
    ],
)
def test_nox_runs_a_release_and_one_summary(tmp_path, arguments):
    printed = call(ROOT / "nox", "-s", *arguments, *QUICK, "--out", tmp_path, cwd=ROOT)
    assert printed.count(SENTENCE) == 1
    (report,) = tmp_path.glob("*.json")
    assert [target["id"] for target in json.loads(report.read_text())["targets"]] == ["0.31.3"]


def test_without_mlx_lm_apply_warns_and_says_why(tmp_path):
    code = "import mlx_stopgap; print(mlx_stopgap.apply()[0])"
    printed = call(sys.executable, "-c", code, cwd=tmp_path)
    assert "applied=False" in printed and "No module named 'mlx_lm'" in printed
