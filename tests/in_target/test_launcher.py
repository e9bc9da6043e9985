"""`python -m mlx_stopgap`: what it runs, and which processes get the patches."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mlx_stopgap

pytestmark = pytest.mark.on("==0.32.2")

PROGRAM = """
import multiprocessing, subprocess, sys
from concurrent.futures import ProcessPoolExecutor
import beside

print(__name__, flush=True)

class Answer(str):
    pass

def is_patched():
    from mlx_lm.generate import GenerationBatch
    return Answer(hasattr(GenerationBatch.next, "__wrapped__"))

def in_child(method, task, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(task, *arguments).result()

def through_a_grandchild():
    return "mlx_lm" in sys.modules, in_child("forkserver", is_patched)

if __name__ == "__main__":
    print(*in_child("spawn", through_a_grandchild), *sys.argv[1:], flush=True)
    subprocess.run([sys.executable, "-c", "import sys; print('mends' in str(sys.modules))"])
"""

ASKS_FIRST = """
import multiprocessing, mlx_stopgap

def applied():
    return [each.id for each in mlx_stopgap.status() if each.applied]

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(applied) == applied(), *applied())
"""


def launch(*arguments, package="mlx_stopgap", **options):
    command = [sys.executable, "-m", package, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_a_script_runs_once_and_only_workers_that_use_mlx_lm_pay_for_patches(tmp_path):
    shutil.copytree(Path(mlx_stopgap.__file__).parent, tmp_path / "vendor/mends")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/app.py").write_text(PROGRAM)
    (tmp_path / "src/beside.py").touch()
    alone = os.environ | {"PYTHONPATH": ""}
    done = launch("src/app.py", "--flag", package="vendor.mends", cwd=tmp_path, env=alone)
    lines = [line for line in done.stdout.splitlines() if line != "__mp_main__"]
    assert lines == ["__main__", "False True --flag", "False"], done.stderr


def test_a_workers_status_is_its_parents_even_before_it_imports_mlx_lm(tmp_path):
    (tmp_path / "app.py").write_text(ASKS_FIRST)
    done = launch("app", cwd=tmp_path, env=os.environ | {"MLX_STOPGAP_DISABLE": "wrong,protocol"})
    crash = [each.id for each in mlx_stopgap.apply("crash") if each.applied]
    assert done.stdout.split() == ["True", *crash], done.stderr


def test_a_command_that_is_not_named_as_its_module():
    done = launch("mlx_lm.dwq", "--help")
    assert done.returncode == 0 and done.stdout.startswith("usage: mlx_lm.dwq"), done.stderr


def test_a_missing_script_is_refused(tmp_path):
    done = launch("app.py", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (2, "mlx_stopgap: no script at 'app.py'\n")


def test_the_help_names_what_it_runs_and_the_switches():
    words = launch("--help").stdout.split()
    assert {"mlx_lm.server", "uvicorn", "app.py", "MLX_STOPGAP_DISABLE"} <= set(words)
