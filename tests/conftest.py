import shutil

import pytest
from hypothesis import settings

from helpers import PACKAGES, ROOT, Project
from histories import History

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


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
