"""Reading what a project requires, and resolving it for a Mac. Nothing is installed."""

import json
import sys

import pytest

from helpers import files_in, needs, uv_lock
from histories import tree_of
from stopgap_harness.dependencies.pythons import python_for
from stopgap_harness.dependencies.reading import read_project
from stopgap_harness.dependencies.resolving import Resolver
from stopgap_harness.errors import OutsideTrouble, UsageError
from stopgap_harness.project.config import open_project
from stopgap_harness.upgrading.sides import Sides

URL = "https://example.invalid/mlx-lm"
OLD, NEW, COMMIT = "0.31.3", "0.32.2", f"git+{URL}@abc1"
LOCKED = '[[package]]\nname = "mlx-lm"\nversion = "0.31.3"\n'
POETRY = "[tool.poetry.dependencies]\n"
ON_LINUX, ON_A_MAC = "sys_platform == 'linux'", "sys_platform == 'darwin'"
SOURCES = "[tool.uv.sources]\nmlx-lm = "


def sides_in(folder, old=None, new=NEW):
    project = open_project(folder / "pyproject.toml")
    return Sides(*project.names(None).ends(old, new), project)


def pins_of(side):
    return side.packages.solved.resolution.pins


@pytest.mark.parametrize(
    ("file", "text", "pin"),
    [
        ("requirements.txt", "# mlx-lm==0.1\r\nmlx_lm[train] == 0.31.3 ; python_version>'3'", OLD),
        ("requirements.txt", "mlx-lm==0.31.3 \\\n  --hash=sha256:00", OLD),
        ("requirements.txt", f"mlx-lm==0.30.7; {ON_LINUX}\nmlx-lm==0.31.3; {ON_A_MAC}", OLD),
        ("requirements.txt", f"-r requirements.txt\n-e git+{URL}@abc1", COMMIT),
        ("requirements.txt", f"git+{URL}2@a#egg=mlx-lm", f"git+{URL}2@a#egg=mlx-lm"),
        ("requirements.txt", f"turbo-mlx-lm @ {COMMIT}", None),
        ("requirements.txt", "mlx-lm==0.31.3".encode("utf-16"), OLD),
        ("pyproject.toml", needs(f"mlx-lm @ {COMMIT}"), COMMIT),
        ("pyproject.toml", '[project.optional-dependencies]\nmac = ["mlx-lm==0.31.3"]', OLD),
        (
            "pyproject.toml",
            '[dependency-groups]\na = [{include-group="b"}]\nb = ["mlx-lm==0.31.3"]',
            OLD,
        ),
        (
            "pyproject.toml",
            needs("mlx-lm==0.30.7") + '[tool.uv]\noverride-dependencies = ["mlx-lm==0.31.3"]',
            OLD,
        ),
        ("pyproject.toml", needs("mlx-lm") + f'{SOURCES}{{git = "{URL}", rev = "abc1"}}', COMMIT),
        (
            "pyproject.toml",
            needs("mlx-lm==0.31.3") + f'{SOURCES}[{{git = "{URL}", marker = "{ON_LINUX}"}}]',
            OLD,
        ),
        ("pyproject.toml", needs("mlx-lm") + f'{SOURCES}{{url = "{URL}.zip"}}', f"{URL}.zip"),
        (
            "pyproject.toml",
            POETRY + 'mlx-lm = [{version = "0.30.7", platform = "linux"}, '
            '{version = "0.31.3", platform = "darwin", python = "^3.10"}]',
            OLD,
        ),
        ("setup.cfg", "[options]\ninstall_requires =\n  six\n  mlx-lm==0.31.3", OLD),
        ("setup.py", "a = ['mlx-lm==0.31.3']\nsetup(install_requires=a + ['six'])", OLD),
        ("setup.py", "setup(extras_require={'a': ['six'], 'mac': ['mlx-lm==0.31.3']})", OLD),
        (
            "poetry.lock",
            f'{LOCKED}[package.source]\ntype = "git"\nurl = "{URL}"\nresolved_reference = "abc1"',
            COMMIT,
        ),
        (
            "poetry.lock",
            f'{LOCKED}markers = "{ON_A_MAC}"\n{LOCKED.replace(OLD, NEW)}markers = "{ON_LINUX}"',
            OLD,
        ),
        ("pdm.lock", f'{LOCKED}git = "{URL}"\nrevision = "abc1"', COMMIT),
        ("pylock.toml", LOCKED.replace("package", "packages"), OLD),
    ],
)
def test_ways_to_pin(tmp_path, file, text, pin):
    found = Resolver(read_project(files_in(tmp_path, {file: text}))).pin
    assert (found and (found.url or found.exact_version)) == pin


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "mlx-lm\n-c pins/a.txt", "pins/a.txt": "mlx-lm==0.31.3"},
        {"requirements.in": "mlx-lm", "requirements.txt": "mlx-lm==0.31.3"},
        {"pyproject.toml": needs("mlx-lm>=0.30"), "requirements.txt": "mlx-lm==0.31.3"},
        {
            "requirements.txt": "-e ./lib[mac]",
            "lib/setup.cfg": "[options.extras_require]\nmac = mlx-lm==0.31.3",
        },
        {
            "pyproject.toml": '[tool.setuptools.dynamic]\ndependencies = {file = "deps.txt"}',
            "deps.txt": "mlx-lm==0.31.3",
        },
        {
            "pyproject.toml": '[tool.uv.workspace]\nmembers = ["apps/*"]',
            "apps/a/pyproject.toml": needs("six", name="a"),
            "apps/b/pyproject.toml": needs("mlx-lm==0.31.3", name="b"),
        },
    ],
)
def test_ways_to_pin_in_two_files(tmp_path, files):
    assert Resolver(read_project(files_in(tmp_path, files))).pin.exact_version == OLD


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (needs("mlx-lm>=0.31.3"), OLD),
        (needs("mlx-lm>=0.31,<0.32"), OLD),
        (needs("mlx-lm>=0.31", "mlx<0.32"), OLD),
        (
            needs("mlx-lm>=0.31") + '[tool.uv]\nconstraint-dependencies = ["mlx-lm<0.32.2"]',
            "0.32.1",
        ),
        (POETRY + 'mlx-lm = ">=0.31 <0.32"', OLD),
        (POETRY + 'mlx-lm = "^0.31.1"', OLD),
        (POETRY + 'mlx-lm = "^0.32 || ~0.31.2"', "0.31.2"),
    ],
)
def test_where_a_range_starts(tmp_path, text, start):
    assert sides_in(files_in(tmp_path, {"pyproject.toml": text})).old.id == start


def test_a_lock_gives_the_macs_versions_and_a_move_keeps_what_it_can(tmp_path):
    pins = f"mlx-lm=={OLD}; {ON_A_MAC}", f"mlx-lm=={NEW}; {ON_LINUX}"
    uv_lock(files_in(tmp_path, {"pyproject.toml": needs(*pins, "mlx==0.31.2", "numpy==2.3.0")}))
    files_in(tmp_path, {"pyproject.toml": needs(*pins, "mlx", "numpy")})
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    sides = sides_in(tmp_path)
    assert (sides.old.id, pins_of(sides.old)["numpy"], sides.blockers) == (OLD, "2.3.0", [])
    assert [*sides.moved] == ["mlx-lm", "mlx"] and sides.moved["mlx"][0] == "0.31.2"
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (["transformers<=5.5.0"], ["the project needs transformers<=5.5.0"]),
        (["mlx==0.32.0", "numpy<3"], ["the project needs mlx==0.32.0"]),
        (["mflux>=0.17.4,<0.18"], ["mflux 0.17.5 needs mlx<0.32.0,>=0.27.0"]),
        (["mlx>=0.31", "transformers<6"], []),
    ],
)
def test_what_stands_in_the_way_is_named_and_lifted(tmp_path, more, said):
    sides = sides_in(files_in(tmp_path, {"pyproject.toml": needs(f"mlx-lm=={OLD}", *more)}))
    assert [(str(each), each.places) for each in sides.blockers] == [
        (each, ("pyproject.toml:7",)) for each in said
    ]
    assert pins_of(sides.new)["mlx-lm"] == NEW


def test_requirements_that_were_frozen_on_linux(tmp_path):
    frozen = f"mlx-lm=={OLD}\nmlx==0.31.2\nmlx-cpu==0.31.2"
    sides = sides_in(files_in(tmp_path, {"requirements.txt": frozen}))
    assert [each.places for each in sides.blockers] == [("requirements.txt:2",)]
    assert not sides.new.packages.solved.left_out


def test_a_dependency_may_move_mlx_from_ours(tmp_path):
    files_in(tmp_path, {"pyproject.toml": needs(f"mlx-lm=={OLD}", "mlx-vlm>=0.6.5")})
    target = open_project(tmp_path / "pyproject.toml").names(None).target(OLD)
    assert pins_of(target)["mlx"] >= "0.32" and "mlx-vlm==" in target.packages.lock()


@pytest.mark.skipif(sys.platform != "linux", reason="a Mac's torch brings no CUDA")
def test_what_would_bring_cuda_is_left_out_unless_it_is_named(tmp_path):
    text = needs(f"mlx-lm=={NEW}", "torchvision", "pyobjc-core")
    project = open_project(files_in(tmp_path, {"pyproject.toml": text}) / "pyproject.toml")
    lean, whole = (project.names(None, named).own.packages for named in ([], ["torchvision"]))
    assert not any(name in lean.lock() for name in ("torch", "nvidia", "pyobjc", "mlx-metal"))
    assert "torchvision" in whole.lock() and "mlx-cpu" in lean.lock()
    assert 10**7 < lean.size < 10**9 < whole.size


def test_what_cannot_be_had_is_left_out_and_a_forked_mlx_is_swapped(tmp_path):
    nowhere = f"git+{tmp_path.as_uri()}/nowhere"
    text = needs(f"mlx-lm=={OLD}", f"mlx @ {nowhere}@v0.32.0", f"ours @ {nowhere}", "six==0.0.0.1")
    solved = sides_in(files_in(tmp_path, {"pyproject.toml": text})).old.packages.solved
    assert solved.left_out.keys() == {"ours", "six"}
    assert solved.swaps == [f"mlx 0.32.0 stands in for {nowhere}@v0.32.0"]


def test_a_folder_as_the_source_is_the_projects_mlx_lm(tmp_path):
    fork = tree_of(OLD, tmp_path / "vendor")
    text = needs("mlx-lm") + SOURCES + '{path = "vendor", editable = true}'
    assert sides_in(files_in(tmp_path, {"pyproject.toml": text})).old.id == str(fork.resolve())


@pytest.mark.parametrize("lock", ["uv.lock", "poetry.lock"])
@pytest.mark.parametrize("text", ["<<<<<<< HEAD", "package = 3", "[[package]]\nname = 'mlx-lm'"])
def test_a_damaged_lock_is_named(tmp_path, lock, text):
    files_in(tmp_path, {lock: text, "pyproject.toml": needs("mlx-lm")})
    with pytest.raises(UsageError, match=f"{lock} is damaged"):
        sides_in(tmp_path)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"requirements.txt": "six\nmlx-lm=0.31.3"}, "requirements.txt:2: 'mlx-lm=0.31.3' is not"),
        ({"requirements.txt": "mlx-lm\n-r gone.txt"}, "requirements.txt:2: there is no file"),
        ({"pyproject.toml": '[project]\ndependencies = "mlx-lm"'}, "dependencies is not a list"),
    ],
)
def test_a_wrong_requirement_is_named(tmp_path, files, said):
    with pytest.raises(UsageError, match=said):
        read_project(files_in(tmp_path, files))


def test_a_python_that_is_not_here_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    other = "3.13" if sys.version_info[:2] != (3, 13) else "3.12"
    files_in(
        tmp_path, {"pyproject.toml": f"[project]\nrequires-python = {json.dumps(f'=={other}.*')}"}
    )
    with pytest.raises(OutsideTrouble, match=f"needs Python {other}"):
        python_for(read_project(tmp_path))


@pytest.mark.parametrize(
    ("settings", "purposes", "more"),
    [
        ("", [], []),
        ("", ["server"], ["uvicorn"]),
        ('serve = "shop --port {port}"', [], ["uvicorn"]),
        ("", ["tests", "server"], ["pytest", "uvicorn"]),
    ],
)
def test_what_is_to_be_run_brings_its_extra(tmp_path, settings, purposes, more):
    extras = '[project.optional-dependencies]\nllm = ["mlx-lm"]\nserve = ["uvicorn"]\n'
    extras += 'dev = ["pytest"]\ndocs = ["sphinx"]\n'
    files_in(tmp_path, {"pyproject.toml": f"{needs()}{extras}[tool.stopgap]\n{settings}"})
    stated = open_project(tmp_path / "pyproject.toml", purposes=purposes).stated
    assert sorted(each.name for each in stated.statements) == ["mlx-lm", *more]
