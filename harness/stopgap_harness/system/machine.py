"""Which machine and which device a run uses."""

import platform
from importlib import metadata

from stopgap_harness.errors import NoAnswer


def platform_name() -> str:
    return f"{platform.system()}-{platform.machine()}".lower()


def describe_host() -> str:
    """For whoever has to explain an error from a machine that they cannot see."""
    ours = next((each.version for each in metadata.distributions(name="mlx-stopgap")), "unknown")
    return f"mlx-stopgap {ours}, Python {platform.python_version()}, {platform.platform()}"


def free_memory_bytes() -> int:
    """What can be had without swapping."""
    import psutil  # Late: a target has this module too, and lacks psutil.

    return int(psutil.virtual_memory().available)


def check_mlx_runs_on(platform: str) -> None:
    if platform == "darwin-x86_64":
        raise NoAnswer(
            "MLX has no wheels for an x86-64 Python on macOS. On Apple silicon, such a Python runs "
            "under Rosetta: install an arm64 one, and start it from a terminal that is native too"
        )


def choose_device(wanted: str, platform: str) -> str:
    """Never falls back: a CPU result must not pass for a Metal one."""
    apple_silicon = platform == "darwin-arm64"
    if wanted == "metal" and not apple_silicon:
        check_mlx_runs_on(platform)
        raise NoAnswer(f"--device metal needs a native Python on Apple silicon, not {platform}")
    if wanted == "auto":
        return "metal" if apple_silicon else "cpu"
    return wanted
