"""The pytest plugin that gives scenarios their fixtures."""

import os
from collections.abc import Iterator

import mlx.core as mx
import pytest

from stopgap_harness.kit.checks import Record
from stopgap_harness.kit.counter import Counter
from stopgap_harness.kit.engine import EngineFactory
from stopgap_harness.kit.models import load_model
from stopgap_harness.kit.thinker import Thinker
from stopgap_harness.weights import Weights

RECORD = pytest.StashKey[Record]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "scenario(id, faulty_in): a behaviour that mlx-lm owes")


@pytest.fixture(autouse=True)
def _same_random_state() -> None:
    """A scenario's outcome must not depend on which others ran before it."""
    mx.random.seed(0)


@pytest.fixture
def record(request: pytest.FixtureRequest) -> Record:
    return request.node.stash.setdefault(RECORD, Record())  # type: ignore[no-any-return]


@pytest.fixture(scope="session")
def thinker() -> Thinker:
    """Reasons on the model under test: the weights given with --model, else a scripted one."""
    if (weights := Weights.from_environment(os.environ)) is None:
        return Thinker.scripted()
    model = load_model(weights.folder, weights.name)
    return Thinker.on(model, weights.budget, weights.think_start, weights.think_end)


@pytest.fixture(scope="session")
def counter(thinker: Thinker) -> Counter:
    """Counts on the model under test."""
    return Counter.on(thinker.model)


@pytest.fixture
def engine(thinker: Thinker, record: Record) -> Iterator[EngineFactory]:
    """Makes generators, by default on the model under test, and records their throughput."""
    factory = EngineFactory(thinker.model)
    yield factory
    if factory.models_used:
        record(model=", ".join(sorted(factory.models_used)), **factory.meter.rates())
