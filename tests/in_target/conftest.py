import os

import mlx_lm
import pytest
from hypothesis import HealthCheck, settings
from packaging.specifiers import SpecifierSet

import mlx_stopgap
from stopgap_harness.wire.devices import FULL_PRECISION
from stopgap_harness.worker.cores import stay_on_one_core

os.environ |= FULL_PRECISION
stay_on_one_core()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*specifiers): the releases that a test is for")


def pytest_runtest_setup(item):
    mark = item.get_closest_marker("on")
    if mark and not any(mlx_lm.__version__ in SpecifierSet(each) for each in mark.args):
        pytest.skip("for other releases")


@pytest.fixture(autouse=True)
def _stock_again(monkeypatch):
    monkeypatch.delenv("MLX_STOPGAP_DISABLE", raising=False)
    monkeypatch.delenv("MLX_STOPGAP_FORCE", raising=False)
    yield
    mlx_stopgap.revert()
