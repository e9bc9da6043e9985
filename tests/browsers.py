"""A Chromium for the page tests: the machine's own, or else one fetched into .nox with no root."""

import os
import shutil
import subprocess
import sys

from filelock import FileLock
from playwright.sync_api import Error

from helpers import ROOT

HOME = ROOT / ".nox" / "browser"
HOW_TO_GET_ONE = (
    "these tests need a browser, and none could be downloaded: install Chromium or Google Chrome"
)


class NoBrowser(Exception):
    pass


def launch(playwright):
    troubles = []
    for source in (on_path, installed_chrome, from_debian, from_playwright):
        try:
            return playwright.chromium.launch(**source())
        except (Error, OSError, subprocess.SubprocessError) as error:
            troubles.append(f"{source.__name__}: {str(error).splitlines()[0]}")
    raise NoBrowser(f"{HOW_TO_GET_ONE} ({'; '.join(troubles)})")


def on_path():
    if path := shutil.which("chromium") or shutil.which("chromium-browser"):
        return {"executable_path": path}
    raise FileNotFoundError("no chromium on PATH")


def installed_chrome():
    return {"channel": "chrome"}


def from_debian():
    """Unlike Playwright's build, this comes with the libraries and fonts that the machine lacks."""
    root = fetched("debian", unpack_debian_packages)
    libraries = sorted({str(file.parent) for file in root.rglob("*.so*")})
    variables = {
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "XDG_DATA_HOME": f"{root}/usr/share",
    }
    path = root / "usr/lib/chromium/chromium-headless-shell"
    return {"executable_path": path, "env": os.environ | variables}


def from_playwright():
    def install(folder):
        command = [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"]
        call(*command, env=os.environ | {"PLAYWRIGHT_BROWSERS_PATH": str(folder)})

    for file in fetched("playwright", install).rglob("*headless[-_]shell"):
        if file.is_file():
            return {"executable_path": file}
    raise FileNotFoundError("its download holds no browser")


def unpack_debian_packages(folder):
    apt = folder / "apt"
    for part in ("lists/partial", "archives/partial"):
        (apt / part).mkdir(parents=True)
    settings = [f"Dir::State::Lists={apt}/lists", f"Dir::Cache={apt}", "Debug::NoLocking=1"]
    apt_get = ["apt-get", "-y", *(word for each in settings for word in ("-o", each))]
    call(*apt_get, "update")
    wanted = ["chromium-headless-shell", "fonts-dejavu-core"]
    call(*apt_get, "install", "--download-only", "--reinstall", "--no-install-recommends", *wanted)
    for package in apt.glob("archives/*.deb"):
        call("dpkg-deb", "--extract", package, folder)
    shutil.rmtree(apt)


def fetched(name, fetch):
    """The folder appears only once it is whole."""
    folder, draft = HOME / name, HOME / f"{name}.draft"
    HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(HOME / "lock"):
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            fetch(draft)
            draft.rename(folder)
    return folder


def call(*command, **options):
    subprocess.run(command, check=True, capture_output=True, timeout=600, **options)
