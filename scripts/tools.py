"""The one environment that every nox session uses: this project, editable, with its dev tools.

It is rebuilt only when pyproject.toml changes or the checkout moves, so nox works offline.
Run as a script, this prints the environment's bin folder. Standard library only.
"""

import fcntl
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def ensure_tools() -> Path:
    """Build the environment unless it is current, and return its bin folder."""
    home = ROOT / ".nox" / "tools"
    python, stamp = home / "bin" / "python", home / "built-from"
    recipe = bytes(ROOT) + b"\n" + (ROOT / "pyproject.toml").read_bytes()
    home.parent.mkdir(exist_ok=True)
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (python.exists() and stamp.exists() and stamp.read_bytes() == recipe):
            print("Downloading nox, uv and the test tools into .nox/tools", file=sys.stderr)
            venv.create(home, clear=True, symlinks=True, with_pip=True)
            install = [str(python), "-m", "pip", "install", "--quiet", "--editable", ".[dev]"]
            subprocess.run(install, cwd=ROOT, stdout=sys.stderr, check=True)
            stamp.write_bytes(recipe)
    return python.parent


if __name__ == "__main__":
    try:
        print(ensure_tools())
    except subprocess.CalledProcessError as error:
        sys.exit(f"The tools could not be installed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
