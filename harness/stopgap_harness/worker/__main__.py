"""Runs the job in the current folder: choose the device, set up the arm, run pytest."""

import os
import platform
import signal
import sys
import threading
from importlib.metadata import version
from pathlib import Path

from stopgap_harness.worker.protocol import Events, Job


def main() -> None:
    _end_with_the_host()
    folder = Path.cwd()
    job, events = Job.read(folder), Events(folder)
    events.send(facts=_facts())
    _check_release(job.release)
    _use_device(job.device)
    _set_up_arm(job)
    _run_scenarios(job, events, folder)
    events.send(done=True)


def _end_with_the_host() -> None:
    """A host that is killed cannot clean up, but its end of our standard input closes."""
    host = os.dup(0)

    def wait() -> None:
        os.read(host, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


def _facts() -> dict[str, object]:
    return {
        "mlx": version("mlx"),
        "transformers": version("transformers"),
        "python": platform.python_version(),
        "compile_enabled": "MLX_DISABLE_COMPILE" not in os.environ,
    }


def _check_release(release: str) -> None:
    """Another release's results under this one's name could let a needed patch go."""
    if (installed := version("mlx-lm")) != release:
        raise RuntimeError(f"this is mlx-lm {installed}, not {release}: delete {sys.prefix}")


def _use_device(device: str) -> None:
    """Must come before `import mlx_lm`, which binds its stream to the default device."""
    import mlx.core as mx

    if device == "metal" and not mx.metal.is_available():
        raise RuntimeError("MLX finds no Metal device; --device cpu runs without one")
    mx.set_default_device(mx.gpu if device == "metal" else mx.cpu)


def _set_up_arm(job: Job) -> None:
    if job.arm == "stock":
        return  # Without even importing the patches.
    import mlx_stopgap

    if job.patch is None:
        mlx_stopgap.apply()
    else:
        mlx_stopgap.apply(only=job.patch, force=job.patch)


def _run_scenarios(job: Job, events: Events, folder: Path) -> None:
    import pytest

    from stopgap_harness.kit import plugin
    from stopgap_harness.worker.reporter import Reporter

    # Our own empty configuration: a user's could deselect scenarios without a word.
    (folder / "pytest.ini").write_text("[pytest]\n")
    files = dict.fromkeys(job.scenario_files.values())
    options = [
        *("-c", "pytest.ini", "--rootdir", str(folder.parent), "--noconftest"),
        *("-p", "no:cacheprovider", "--capture=no", "--assert=plain", "--tb=short"),
        *("--continue-on-collection-errors", "--no-header", "--no-summary", "-qq"),
    ]
    pytest.main([*options, *files], plugins=[plugin, Reporter(job, events, folder)])


if __name__ == "__main__":
    main()
