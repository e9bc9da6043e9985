"""Measures the costs that docs/measurements.md states. Run it with `nox -s measure`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mlx_stopgap
from stopgap_harness.targets.environments import Environment
from stopgap_harness.workspace import new_workspace

RELEASES = ("0.30.7", "0.31.3", "0.32.2")
ROUNDS = 5

TIME_APPLY = """
import time, mlx_lm
began = time.perf_counter()
import mlx_stopgap
imported = time.perf_counter()
mlx_stopgap.apply()
print(imported - began, time.perf_counter() - imported)
"""


def timed(*command: str | Path) -> tuple[float, bytes]:
    began = time.perf_counter()
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return time.perf_counter() - began, output


def one_round(release: str, scratch: str) -> dict[str, float]:
    python = Environment(release).ensure()
    import_seconds, _ = timed(python, "-c", "import mlx_lm")
    run = ["-m", "stopgap_harness", "run", "-t", release, "--json", "--out", scratch]
    run_seconds, report = timed(sys.executable, *run)
    # With bytecode, as in an installed package. The first round writes it.
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    variables["PYTHONPATH"] = str(Path(mlx_stopgap.__file__).parents[1])
    ours, apply = map(
        float, subprocess.check_output([python, "-c", TIME_APPLY], env=variables).split()
    )
    peaks = [result["metrics"]["worker_peak_mb"] for result in json.loads(report)["results"]]
    return {
        "import mlx_lm (s)": import_seconds,
        "warm run (s)": run_seconds,
        "run / import": run_seconds / import_seconds,
        "largest worker (MB)": max(peaks),
        "import mlx_stopgap (ms)": ours * 1000,
        "apply() (ms)": apply * 1000,
    }


def compare_servers(release: str) -> None:
    script = Path(__file__).with_name("server_throughput.py")
    with new_workspace() as workspace:
        variables = workspace.variables(workspace.new_worker_folder())
        subprocess.run([Environment(release).ensure(), script], env=variables, check=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for release in RELEASES:
            _warm_up, *rounds = (one_round(release, scratch) for _ in range(1 + ROUNDS))
            medians = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
            print(release, *(f"{name}: {value:.1f}" for name, value in medians.items()), sep=" | ")
            compare_servers(release)


if __name__ == "__main__":
    main()
