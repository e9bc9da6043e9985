"""Reading what a project pins and requires."""

import pytest

from histories import Repository
from stopgap_harness.errors import UsageError
from stopgap_harness.project.pins import pin_in, pins_since
from stopgap_harness.project.requirements import from_dependencies
from stopgap_harness.targets import git

URL = "https://example.invalid/mlx-lm"
OLD, COMMIT = "0.31.3", f"git+{URL}@abc1"
LOCKED = '[[package]]\nname = "mlx-lm"\nversion = "0.31.3"\n'
NEEDS = "[project]\ndependencies = [{}]\n"


@pytest.mark.parametrize(
    ("file", "text", "pin"),
    [
        ("requirements.txt", "# mlx-lm==0.1\r\nmlx_lm[train] == 0.31.3 ; python_version>'3'", OLD),
        ("requirements.txt", "my-mlx-lm==1.0\nmlx-lm>=0.31\nmlx-lm==0.31.*", OLD),
        ("requirements.txt", "mlx-lm>=0.31\nmlx==0.31.2", OLD),
        ("requirements.txt", "mlx-lm~=0.31.1", OLD),
        ("requirements.txt", "mlx-lm==0.31.3 \\\n  --hash=sha256:00", OLD),
        ("requirements.txt", f"-r requirements.txt\n-e git+{URL}2@a#egg=mlx-lm", f"git+{URL}2@a"),
        ("requirements.txt", f"turbo-mlx-lm @ {COMMIT}", None),
        ("pyproject.toml", NEEDS.format(f'"mlx-lm @ {COMMIT}"'), COMMIT),
        ("pyproject.toml", NEEDS.format('"mlx-lm>=0.31.3,<0.32"'), OLD),
        ("pyproject.toml", '[project.optional-dependencies]\nmac = ["mlx-lm==0.31.3"]', OLD),
        ("pyproject.toml", '[tool.poetry.dependencies]\nmlx-lm = "^0.31.1"', OLD),
        ("pyproject.toml", f'[tool.uv.sources]\nmlx-lm = {{git = "{URL}", rev = "abc1"}}', COMMIT),
        ("setup.cfg", "[options]\ninstall_requires =\n  six\n  mlx-lm==0.31.3", OLD),
        ("setup.py", "a = ['mlx-lm==0.31.3']\nsetup(install_requires=a + ['six'])", OLD),
        ("uv.lock", LOCKED, OLD),
        ("uv.lock", f'{LOCKED}source = {{ git = "{URL}?rev=main#abc1" }}', COMMIT),
        (
            "poetry.lock",
            f'{LOCKED}[package.source]\ntype = "git"\nurl = "{URL}"\nresolved_reference = "abc1"',
            COMMIT,
        ),
        ("pdm.lock", f'{LOCKED}git = "{URL}"\nrevision = "abc1"', COMMIT),
        ("pylock.toml", LOCKED.replace("package", "packages"), OLD),
    ],
)
def test_ways_to_pin(tmp_path, file, text, pin):
    (tmp_path / file).write_text(text)
    assert pin_in(tmp_path) == pin


@pytest.mark.parametrize("text", ["<<<<<<< HEAD", "package = 3", "[[package]]\nname = 'mlx-lm'"])
def test_a_damaged_lock_is_named(tmp_path, text):
    (tmp_path / "uv.lock").write_text(text)
    with pytest.raises(UsageError, match=r"uv\.lock is damaged"):
        pin_in(tmp_path)


def test_a_bump_from_a_range(tmp_path):
    Repository(tmp_path).change("Pin", "requirements.txt", "mlx-lm>=0.31.3,<0.32")
    (tmp_path / "requirements.txt").write_text("mlx-lm>=0.31.3,<=0.32.2\nmlx==0.32.3")
    assert pins_since("HEAD", tmp_path) == (OLD, "0.32.2")
    assert pin_in(tmp_path, "mlx") == "0.32.3"


def test_requirements_with_hashes_and_includes(tmp_path):
    (tmp_path / "requirements.txt").write_text("six==1.17.0 \\\n  --hash=sha256:00\n-r more.txt")
    (tmp_path / "more.txt").write_text("attrs --hash=sha256:00  # via six")
    assert from_dependencies(tmp_path) == ["six==1.17.0", "attrs"]


def test_a_pull_requests_ref_follows_a_new_push(tmp_path):
    remote = Repository(tmp_path / "remote")
    for subject in ("First", "Second"):
        remote.change(subject, "file", subject)
        remote.git("update-ref", "refs/pull/1/head", "HEAD")
        copy = git.Repository(tmp_path / "copy", "remote", remote.folder.as_uri())
        assert copy.commit("refs/pull/1/head") == remote.commits[subject]
        copy.pull_request(1)
