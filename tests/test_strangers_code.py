"""What the code of a fork, a package or a model gets to see, and to leave behind."""

import ast
import base64
import json
import shutil
import signal
import sys
import threading
import zipfile
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from helpers import Report, start_stopgap, wait_until
from stopgap_harness.running import weights
from stopgap_harness.running.spawning import kind_of
from stopgap_harness.served_model.folder import write_model
from stopgap_harness.system.machine import platform_name
from stopgap_harness.targets import locks, sources
from stopgap_harness.targets.environments import Environment, Locked
from stopgap_harness.targets.interpreters import Interpreter

SECRET = "s3cr3t"


def witness(file):
    """A line that notes the variables of whoever runs it."""
    return f"import os; open({str(file)!r}, 'a').write(repr(os.environ))\n"


def write_wheel(folder, name, pth=""):
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        info = f"{name}-1.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
        wheel.writestr(f"{name}.pth", pth)
        wheel.writestr(f"{name}.py", "")
    return path


@dataclass
class Small(Locked):
    home: Path
    requirement: str

    @property
    def folder(self):
        return self.home / "env"

    def lock(self):
        return locks.resolve([self.requirement], "")


class PrivateIndex(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:s3cr3t').decode()}":
            return super().send_head()
        return self.send_error(401)


@pytest.fixture
def seen(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    monkeypatch.setenv("UV_INDEX_MINE_PASSWORD", SECRET)
    monkeypatch.setenv("UV_COMPILE_BYTECODE", "1")
    return tmp_path / "seen"


def test_a_wheel_from_a_private_index_sees_no_token(tmp_path, monkeypatch, seen):
    write_wheel(tmp_path / "index/extra", "extra", witness(seen))
    handler = partial(PrivateIndex, directory=tmp_path / "index")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:{SECRET}@127.0.0.1:{index.server_port}")
        Small(tmp_path, "extra").ensure()
        index.shutdown()
    assert SECRET not in seen.read_text()


def test_build_code_sees_no_token(tmp_path, monkeypatch, seen):
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:{SECRET}@127.0.0.1:1")
    monkeypatch.setenv("UV_OFFLINE", "1")
    wheel = write_wheel(source := tmp_path / "source", "extra")
    (source / "pyproject.toml").write_text(
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    )
    (source / "backend.py").write_text(
        f"{witness(seen)}import shutil\ndef build_wheel(to, *_, **__):\n"
        f"    return os.path.basename(shutil.copy({wheel.name!r}, to))\n"
    )
    Small(tmp_path, f"extra @ {source.as_uri()}").ensure()
    assert SECRET not in seen.read_text()


def test_a_users_interpreter_sees_no_token_while_it_gets_our_tools(tmp_path, monkeypatch, seen):
    wheel = write_wheel(tmp_path, "extra", witness(seen))
    python = Small(tmp_path, f"extra @ {wheel.as_uri()}").ensure()
    seen.unlink()
    monkeypatch.setenv("STOPGAP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(locks, "CLIENT_LOCK", tmp_path / "client.txt")
    locks.CLIENT_LOCK.write_text(write_wheel(tmp_path, "tool").as_uri())
    (target := Interpreter(python, "abi", tmp_path)).ensure()
    assert (target.tools / "tool.py").exists()
    assert SECRET not in seen.read_text()


def test_a_package_named_like_mlx_gets_a_fork_server_of_its_own(tmp_path):
    def kind(lock):
        (tmp_path / "requirements.txt").write_text(lock)
        return kind_of(tmp_path / "bin/python")

    assert kind("mlx==1\nmlx-lm==1") == kind("mlx==2\nmlx-cpu==2") != kind("mlx==1\nmlx-extra==1")


def test_a_folder_can_neither_add_to_the_kernels_of_releases_nor_change_them(project, monkeypatch):
    release, cache = Environment("0.32.2"), project.folder / "cache"
    shutil.copytree(release.code() / "mlx_lm", project.folder / "fork/mlx_lm")
    built = release.ensure().parents[1]
    monkeypatch.setenv("STOPGAP_CACHE_DIR", str(cache))
    release.folder.symlink_to(built)
    (kernels := cache / "kernels" / platform_name() / "mlx/0.32.5/cpu").mkdir(parents=True)
    (kernels / "libOld.so").write_text("the release's")
    project.add_scenarios("""
@scenario("trial-kernels")
def test_kernels():
    for name in ("libOld.so", "libNew.so"):
        with open(f"{os.environ['TMPDIR']}/mlx/0.32.5/cpu/{name}", "w") as file:
            file.write("the fork's")
    expect(1, 1)
""")
    report = project.run("-t", "./fork", "-s", "trial-kernels")
    assert report.result("trial-kernels")["outcome"] == "holds"
    assert [file.read_text() for file in kernels.iterdir()] == ["the release's"]


def add_settings(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.mark.parametrize(
    ("command", "file", "settings"),
    [
        ("run", "config.json", {"model_file": "own.py"}),
        ("hunt", "config.json", {"model_file": "own.py"}),
        ("bench", "tokenizer_config.json", {"auto_map": {"AutoTokenizer": [None, "own.Own"]}}),
        ("run", "tokenizer_config.json", {"auto_map": ["own.Own", None]}),
    ],
)
def test_a_models_own_code_is_refused_by_name(tmp_path, command, file, settings):
    add_settings(write_model(tmp_path / "m") / file, **settings)
    arguments = ("-t", "0.31.3", "--model", "./m", "--json")
    report = Report.of(start_stopgap(tmp_path, command, *arguments))
    assert report.status == 2
    assert "own.py" in report.document["error"]


@pytest.mark.parametrize("release", ["0.31.3", "0.32.2"])
def test_a_hub_models_own_code_runs_only_once_it_is_trusted(project, release):
    cached = project.folder / "hub/models--some--model"
    model, ran = write_model(cached / "snapshots" / ("a" * 40)), project.folder / "ran"
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("a" * 40)
    for name, code in {
        "own": "from mlx_lm.models.llama import Model, ModelArgs",
        "words": "import transformers\nclass Own(transformers.PreTrainedTokenizerFast): pass",
    }.items():
        (model / f"{name}.py").write_text(f"{code}\nopen({str(ran)!r}, 'a').write('{name} ')")
    add_settings(model / "config.json", model_file="own.py")
    add_settings(model / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "words.Own"]})
    project.add_scenarios("""
@scenario("trial-loads")
def test_loads(thinker):
    expect(thinker.model.name, "some/model")
""")
    arguments = ("-t", release, "-s", "trial-loads", "--model", "some/model")
    run = partial(project.run, *arguments, HF_HUB_CACHE=cached.parent, HF_HUB_OFFLINE=1)

    assert "own.py" in run().document["error"]
    assert not ran.exists()
    assert run("--trust-remote-code").result("trial-loads")["outcome"] == "holds"
    assert set(ran.read_text().split()) == {"own", "words"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has fork servers")
def test_ctrl_c_does_not_wait_for_a_fork_server_that_is_importing(project):
    began = project.folder / "began"
    stall = f"    Path({str(began)!r}).touch(); sys.stdin.read()\n    gc.disable()"
    project.edit("stopgap_harness/worker/fork_server.py", "    gc.disable()", stall)
    process = project.start("-t", "0.32.2", "-s", "sampler-order", SHARED_FORKS="")
    try:
        wait_until(began.exists)
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.communicate(timeout=30)[1]
    finally:
        process.kill()
    assert process.returncode == 130


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("config.json", {"auto_map": {"AutoTokenizer": "Xenova/gpt-4o", "AutoConfig": "own.Own"}}),
        ("config.json", {"auto_map": {"AutoTokenizer": [None, "own.Own"]}}),
        ("tokenizer_config.json", {"model_file": "own.py", "auto_map": {"AutoModel": "own.Own"}}),
    ],
)
def test_code_that_nothing_would_run_needs_no_trust(tmp_path, file, settings):
    add_settings(write_model(tmp_path) / file, **settings)
    assert weights.local_folder(str(tmp_path), is_trusted=False) == str(tmp_path)


def test_we_download_what_mlx_lm_does_but_for_code():
    utils = ast.parse((sources.of_release("0.32.2") / "mlx_lm/utils.py").read_text())
    (theirs,) = (e.value for e in utils.body if ast.unparse(e).startswith("DEFAULT_ALLOW_PATTERNS"))
    assert {*weights._FILES} == {*ast.literal_eval(theirs)} - {"*.py"}
