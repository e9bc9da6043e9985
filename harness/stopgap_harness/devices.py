"""Which device a run uses."""

import platform

from stopgap_harness.errors import NoAnswer


def platform_name() -> str:
    return f"{platform.system()}-{platform.machine()}".lower()


def choose_device(wanted: str, platform: str) -> str:
    """Never falls back: a CPU result must not pass for a Metal one."""
    apple_silicon = platform == "darwin-arm64"
    if wanted == "metal" and not apple_silicon:
        raise NoAnswer(f"--device metal needs a native Python on Apple silicon, not {platform}")
    if wanted == "auto":
        return "metal" if apple_silicon else "cpu"
    return wanted
