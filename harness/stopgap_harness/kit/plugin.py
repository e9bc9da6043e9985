"""The pytest plugin that gives scenarios their fixtures. Each imports only what it needs."""

import os
import sys
from collections.abc import Iterator

import pytest

from stopgap_harness import kit
from stopgap_harness.kit.checks import Record
from stopgap_harness.served_model.folder import write_model
from stopgap_harness.wire.devices import FULL_PRECISION
from stopgap_harness.wire.settings import ServerSettings, Weights

RECORD = pytest.StashKey[Record]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "scenario(id, faulty_in): a behaviour that mlx-lm owes")
    config.addinivalue_line("markers", "inputs(named): a scenario's inputs to a workload")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # Only where there are scenarios: this plugin loads into every pytest run of its environment.
    if any(item.get_closest_marker("scenario") for item in items):
        os.environ |= FULL_PRECISION


@pytest.fixture(autouse=True)
def _same_random_state(request: pytest.FixtureRequest) -> None:
    """A scenario's outcome must not depend on which others ran before it."""
    if request.node.get_closest_marker("scenario") and (mx := sys.modules.get("mlx.core")):
        mx.random.seed(0)


@pytest.fixture
def record(request: pytest.FixtureRequest) -> Record:
    return request.node.stash.setdefault(RECORD, Record())  # type: ignore[no-any-return]


@pytest.fixture
def named(request: pytest.FixtureRequest) -> "kit.Inputs":
    """The inputs that the scenario names with `@inputs`."""
    return request.node.get_closest_marker("inputs").args[0]  # type: ignore[no-any-return]


@pytest.fixture
def uncompiled() -> Iterator[None]:
    """Turns `mx.compile` off on the CPU, for scenarios on many architectures."""
    from stopgap_harness.kit.uncompiled import uncompiled_on_cpu

    with uncompiled_on_cpu():
        yield


@pytest.fixture(scope="session")
def thinker() -> "kit.Thinker":
    """Reasons on the model under test: the weights given with --model, else a scripted one."""
    from stopgap_harness.kit.models.scripted import load_model

    if (weights := Weights.from_environment(os.environ)) is None:
        return kit.Thinker.scripted()
    model = load_model(weights.folder, weights.name, weights.trust_remote_code)
    return kit.Thinker.on(model, weights.budget, weights.think_start, weights.think_end)


@pytest.fixture(scope="session")
def counter(thinker: "kit.Thinker") -> "kit.Counter":
    """Counts on the model under test."""
    return kit.Counter.on(thinker.model)


@pytest.fixture
def engine(thinker: "kit.Thinker", record: Record) -> Iterator["kit.EngineFactory"]:
    """Makes generators, by default on the model under test, and records their throughput."""
    factory = kit.EngineFactory(thinker.model)
    yield factory
    if factory.models_used:
        record(model=", ".join(sorted(factory.models_used)), **factory.meter.rates())


@pytest.fixture(scope="session")
def _shared_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator["kit.Server"]:
    settings = ServerSettings.from_environment(os.environ)
    folder = None if settings.url else write_model(tmp_path_factory.mktemp("scripted"))
    server = kit.Server(settings, folder)
    yield server
    server.close()


@pytest.fixture
def server(_shared_server: "kit.Server", record: Record) -> "kit.Server":
    """A server that has just answered as the scripted model does."""
    _shared_server.make_ready()
    record(model="scripted")
    return _shared_server
