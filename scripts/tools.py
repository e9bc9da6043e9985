"""The one environment that all nox sessions share: this project, editable, and nox.

It grows by the extras of pyproject.toml that a session asks for. It is rebuilt only when that file
changes or the checkout moves, so a session that has run once works offline.
Run as a script, this prints the environment's bin folder. Standard library only.
"""

import ast
import fcntl
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".nox" / "tools"
PYTHON = HOME / "bin" / "python"

# uv reads none of pip's settings. For each: uv's variables, of which we set the first.
PASSED_ON = {"index-url": ("UV_DEFAULT_INDEX", "UV_INDEX_URL"), "cert": ("SSL_CERT_FILE",)}


def ensure_tools(extra: str = "nox") -> Path:
    """Install the extra unless it is there, and return the environment's bin folder."""
    stamp, installed = HOME / "built-from", HOME / f"has-{extra}"
    recipe = bytes(ROOT) + b"\n" + (ROOT / "pyproject.toml").read_bytes()
    HOME.parent.mkdir(exist_ok=True)
    with HOME.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (PYTHON.exists() and stamp.exists() and stamp.read_bytes() == recipe):
            print("Downloading uv into .nox/tools", file=sys.stderr)
            venv.create(HOME, clear=True, symlinks=True, with_pip=True)
            _run("pip", "install", "uv")
            stamp.write_bytes(recipe)
        if not installed.exists():
            print(f"Downloading the {extra} tools into .nox/tools", file=sys.stderr)
            _install("--editable", f".[{extra}]")
            installed.touch()
    return PYTHON.parent


def _install(*wanted: str) -> None:
    # Otherwise Python writes the bytecode itself, and only of what is imported.
    options = ["--compile-bytecode"] if sys.dont_write_bytecode else []
    try:
        _run("uv", "pip", "install", f"--python={PYTHON}", *options, *wanted, **_pips_settings())
    except subprocess.CalledProcessError:
        # pip did fetch uv, so it may have a setting that uv lacks, such as a folder of wheels.
        print("uv could not install them. Trying pip, which is slower", file=sys.stderr)
        _run("pip", "install", *wanted)


def _pips_settings() -> dict[str, str]:
    """From its files and its variables, as variables for uv. Those that uv already has stay."""
    listing = subprocess.check_output([PYTHON, "-m", "pip", "config", "list"], text=True)
    settings = dict(line.split("=", 1) for line in listing.splitlines() if "=" in line)
    return {
        variables[0]: ast.literal_eval(settings[f"{section}.{name}"])
        for name, variables in PASSED_ON.items()
        for section in ("global", "install", ":env:")  # The last one wins.
        if f"{section}.{name}" in settings and os.environ.keys().isdisjoint(variables)
    }


def _run(module: str, /, *arguments: str, **variables: str) -> None:
    command = [str(PYTHON), "-m", module, "--quiet", *arguments]
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, stdout=sys.stderr, check=True)


if __name__ == "__main__":
    try:
        print(ensure_tools())
    except subprocess.CalledProcessError as error:
        sys.exit(f"The tools could not be installed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
