"""Measures what docs/measurements.md states: `nox -s measure -- [NAME]...`."""

import ast
import gc
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any

from stopgap_harness.running.workspace import new_workspace
from stopgap_harness.system.credentials import harmless_variables
from stopgap_harness.targets import sources
from stopgap_harness.targets.environments import Environment
from stopgap_harness.targets.uv import run_uv
from stopgap_harness.wire.jobs import Setup

RELEASES = ("0.31.3", "0.32.2")
THREE_PATCHES = (
    "-p",
    "batch-row-alignment",
    "-p",
    "xtc-row-threshold",
    "-p",
    "stop-match-sequence",
)

TIME_APPLY = """
import time, mlx_lm
began = time.perf_counter()
import mlx_stopgap
imported = time.perf_counter()
mlx_stopgap.apply()
print(imported - began, time.perf_counter() - imported)
"""
# Makes each step of a generator take a tenth longer.
SLOWDOWN = """
def _slowly(self, step=BatchGenerator.next):
    began = time.perf_counter()
    responses = step(self)
    until = began + (time.perf_counter() - began) / 0.9
    while time.perf_counter() < until:
        pass
    return responses

BatchGenerator.next = _slowly
"""
PATCHING = """
def install_{0}(limit):
    original = GenerationBatch.filter
    GenerationBatch.filter = lambda self, keep: original(self, keep[:limit])

def start_{0}():
    install_{0}(8)
"""
PLAIN = """
def work_{0}(items):
    total = sum(len(each) for each in items)
    return total + {0}
"""


def timed(*command: str | Path, env: dict[str, str] | None = None) -> tuple[float, bytes]:
    began = time.perf_counter()
    output = subprocess.run(command, env=env, capture_output=True).stdout
    return time.perf_counter() - began, output


def stopgap(*arguments: str | Path) -> tuple[float, Any]:
    seconds, output = timed(sys.executable, "-m", "stopgap_harness", *arguments, "--json")
    if "error" in (document := json.loads(output)):
        sys.exit(document["error"])
    return seconds, document


def run_inside(release: str, script: str, scratch: Path) -> None:
    with new_workspace() as workspace:
        command = [Environment(release).ensure(), Path(__file__).with_name(script)]
        subprocess.run(command, env=workspace.variables(scratch), check=True)


def one_import() -> float:
    python = Environment(RELEASES[-1]).ensure()
    command, variables = (python, "-c", "import mlx_lm"), harmless_variables()
    return statistics.median(timed(*command, env=variables)[0] for _ in range(3))


def start_up(scratch: Path) -> None:
    for release in RELEASES:
        shutil.copytree(sources.of_release(release) / "mlx_lm", scratch / release / "mlx_lm")
        for label, source in (("tested", None), ("probed", str(scratch / release))):
            with new_workspace() as workspace:
                variables = workspace.variables(scratch, Setup(source=source))
                command = [str(Environment(release).ensure()), "-c", TIME_APPLY]
                # The first round writes the bytecode that an installed package has.
                _, *rounds = (subprocess.check_output(command, env=variables) for _ in range(6))
            columns = zip(*(map(float, each.split()) for each in rounds), strict=True)
            ours, apply = (statistics.median(column) * 1000 for column in columns)
            print(f"{release} {label}: import mlx_stopgap {ours:.1f} ms, apply() {apply:.1f} ms")


def matrix(scratch: Path) -> None:
    selections = {"three patches": THREE_PATCHES, "everything": ()}
    memories = {"fresh": ["--fresh"], "remembered": []}
    for label, memory in product(selections, memories):
        before = one_import()
        seconds, report = stopgap("run", *selections[label], *memories[memory], "--out", scratch)
        unit = (before + one_import()) / 2
        peak = max(result["metrics"]["worker_peak_mb"] for result in report["results"])
        print(f"{label}, {memory}: {seconds:.0f} s, {seconds / unit:.0f} imports of {unit:.2f} s")
        print(f"  {len(report['results'])} results, largest worker {peak} MB")
        if widths := [row["high"] / row["tokens_per_s"] - 1 for row in report["throughput"]]:
            print(f"  the widest interval of a speed: {max(widths):.0%}")


def isolation(scratch: Path) -> None:
    run = ("run", "-t", RELEASES[-1], *THREE_PATCHES, "--fresh", "--out", str(scratch))
    (fast, shared), (slow, alone) = stopgap(*run), stopgap(*run, "--isolate", "--jobs", "1")
    outcomes = [[result["outcome"] for result in each["results"]] for each in (shared, alone)]
    print(f"{fast:.0f} s against {slow:.0f} s; the same outcomes: {outcomes[0] == outcomes[1]}")


def servers(scratch: Path) -> None:
    for release in RELEASES:
        run_inside(release, "server_throughput.py", scratch)


def reply_cost(scratch: Path) -> None:
    run_inside(RELEASES[-1], "reply_cost.py", scratch)


def decoding(scratch: Path) -> None:
    cases = ("--variant=plain", "--variant=hybrid", "--variant=server", "--batch=1", "--batch=8")
    method = ("--tokens=64", "--prompt-tokens=2", "--rounds=240", "--processes=12")
    _, report = stopgap("bench", "-t", RELEASES[-1], *cases, *method, "--out", scratch)
    for each in report["bench"]["comparisons"]:
        if each["metric"] == "decode_tokens_per_s":
            print("{variant}, batch {batch}: {ratio:.3f} ({low:.3f} to {high:.3f})".format(**each))


def calibration(scratch: Path) -> None:
    same, slowed = (scratch / name for name in ("same", "slowed"))
    for tree in (same, slowed):
        shutil.copytree(sources.of_release(RELEASES[-1]), tree)
    with (slowed / "mlx_lm" / "generate.py").open("a") as file:
        file.write(SLOWDOWN)
    findings: Counter[tuple[str, str]] = Counter()
    for _ in range(20):
        targets = ("-t", same, "-t", same, "-t", slowed)
        _, report = stopgap("bench", *targets, "--variant=plain", "--batch=8", "--out", scratch)
        for each in report["bench"]["comparisons"]:
            if each["side"].endswith("stock") and each["metric"] == "decode_tokens_per_s":
                findings["slowed" if "slowed" in each["side"] else "itself", each["finding"]] += 1
    print(
        *(f"{side}: {found} {count}" for (side, found), count in sorted(findings.items())), sep="; "
    )


def false_alarms(scratch: Path) -> None:
    """Of `compare`'s speed, in 20 runs against itself and 20 against a loss of 6%."""
    shutil.copytree(sources.of_release(RELEASES[-1]), slowed := scratch / "slowed")
    with (slowed / "mlx_lm" / "generate.py").open("a") as file:
        file.write(SLOWDOWN.replace("/ 0.9", "/ 0.94"))
    for label, other in (("itself", RELEASES[-1]), ("slowed by 6%", str(slowed))):
        runs = [stopgap("compare", RELEASES[-1], other, "--arch=llama") for _ in range(20)]
        speeds = [report["speed"][0] for _, report in runs]
        ratio = statistics.median(each["ratio"] for each in speeds)
        seconds = statistics.median(seconds for seconds, _ in runs)
        findings = dict(Counter(each["finding"] for each in speeds))
        print(f"{label}: {findings}; in the median, {ratio:.3f} after {seconds:.0f} s", flush=True)


def replies(scratch: Path) -> None:
    unit = one_import()
    seconds, report = stopgap("compare", *RELEASES, "--no-speed")
    findings = dict(Counter(each["finding"] for each in report["replies"]))
    peak = max(each["worker_peak_mb"] for each in report["replies"])
    print(f"{findings}: {seconds:.0f} s, {seconds / unit:.0f} imports, largest worker {peak} MB")


def rendering(scratch: Path) -> None:
    for count in (1, 10, 100):
        (folder := scratch / str(count)).mkdir()
        for number in range(count):
            shutil.copy("reports/linux-x86_64-cpu.json", folder / f"{number}.json")
        print(f"{count} runs: {stopgap('report', folder, '--out', scratch)[0]:.2f} s")


def audit(scratch: Path) -> None:
    for package in ("mlx-openai-server==1.8.1", "rapid-mlx==0.16.10"):
        folder = scratch / package / "0"
        run_uv("pip", "install", "--no-deps", "--python-version=3.12", "--target", folder, package)
        stopgap("audit", folder, *RELEASES)
        for copies in (1, 10):
            for number in range(1, copies):
                shutil.copytree(folder, folder.with_name(str(number)))
            gc.disable()  # As the audit does.
            began = time.perf_counter()
            for file in folder.parent.rglob("*.py"):
                ast.parse(file.read_bytes())
            parsing = time.perf_counter() - began
            seconds, _ = stopgap("audit", folder.parent, *RELEASES)
            print(f"{package} x{copies}: {seconds:.2f} s, {seconds / parsing:.1f} times ast's")


def init(scratch: Path) -> None:
    """On a generated project with a patch in every 200 lines."""
    for files, parts in ((50, 10), (500, 10), (1, 25), (1, 250)):
        (folder := scratch / f"{files}-{parts}").mkdir()
        (folder / "pyproject.toml").write_text('[project]\ndependencies = ["mlx-lm==0.31.3"]\n')
        for file in range(files):
            code = "from mlx_lm.generate import GenerationBatch\n"
            for part in range(file * parts, (file + 1) * parts):
                code += PATCHING.format(part)
                code += "".join(PLAIN.format(48 * part + each) for each in range(48))
            (folder / f"module_{file}.py").write_text(code)
        first, again = (stopgap("init", "--config", folder)[0] for _ in range(2))
        print(f"{files * parts * 200} lines in {files} files: {first:.1f} s; again, {again:.1f} s")


def main() -> None:
    of_the_patches = [start_up, decoding, servers, reply_cost]
    everything = [*of_the_patches, matrix, isolation, calibration, rendering, audit]
    everything += [init, replies, false_alarms]
    by_name = {each.__name__: each for each in everything}
    for name in sys.argv[1:] or by_name:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            by_name[name](Path(scratch))


if __name__ == "__main__":
    main()
