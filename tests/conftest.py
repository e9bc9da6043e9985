import compileall
import os
import shutil
import sys

import pytest
from hypothesis import settings

from helpers import PACKAGES, ROOT, SHORTCUTS, Project
from histories import History
from stopgap_harness.wire.ports import reserved_port

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# The files of `nox -s long-tests`. The longest start first, or they would leave a core idle.
LONG = [
    *(
        "test_matrix",
        "test_untested_patches",
        "test_accounting",
        "test_witnesses",
        "test_in_targets",
        "test_hunt",
        "test_track",
    ),
    *(
        "test_comparisons",
        "test_adoption",
        "test_own_server",
        "test_own_environment",
        "test_real_weights",
        "test_spoiled_project",
    ),
    *("test_source_targets", "test_url_targets", "test_tracking", "test_targets", "test_rehearsal"),
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(LONG)}
    items.sort(key=lambda item: places.get(item.path.stem, len(LONG)))
    for item in items:
        if item.path.stem in LONG:
            item.add_marker("long")


@pytest.fixture(scope="session", autouse=True)
def _shortcuts(tmp_path_factory):
    """Hundreds of commands follow. What each would do anew is done once."""
    for package in PACKAGES:
        compileall.compile_dir(ROOT / package, quiet=1)
    folder = tmp_path_factory.mktemp("forks")
    os.mkfifo(folder / "lifeline")
    with pytest.MonkeyPatch.context() as patch, (folder / "lifeline").open("r+b", buffering=0):
        patch.setenv("SHARED_FORKS", str(folder))
        if sys.platform == "linux" and shutil.which("g++"):
            patch.setenv("PATH", str(SHORTCUTS / "bin"), prepend=os.pathsep)
        yield


@pytest.fixture
def project(tmp_path):
    """A copy of the project to run, and to spoil, in a folder with a space and an accent."""
    folder = tmp_path / "the café"
    for package in PACKAGES:
        drafts = shutil.ignore_patterns("*.pyc.*")
        shutil.copytree(ROOT / package, folder / "source" / package.name, ignore=drafts)
    return Project(folder)


@pytest.fixture(scope="session")
def history(tmp_path_factory):
    return History(tmp_path_factory.mktemp("a fork"))


@pytest.fixture
def port():
    with reserved_port() as number:
        yield number
