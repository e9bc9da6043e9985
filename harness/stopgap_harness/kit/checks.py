"""How a scenario says what it found. Only a `Violation` counts as the bug."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import pytest
from packaging.version import Version


class Violation(AssertionError):
    """mlx-lm did something other than the right thing."""


class ControlFailed(Exception):
    """The baseline is already wrong, so the scenario can prove nothing."""


class NotTaken(ControlFailed):
    """A project's installer raises on the model that it is given."""


class NotApplicable(pytest.skip.Exception):  # type: ignore[name-defined, misc]
    """The release is older than the API under test."""


class Record:
    """The `record` fixture: `record(name=value)` keeps a measurement for the report."""

    def __init__(self) -> None:
        self.metrics: dict[str, Any] = {}

    def __call__(self, **metrics: Any) -> None:
        self.metrics.update(json.loads(json.dumps(metrics, allow_nan=False)))


class _Tally:
    """Lets the worker tell a scenario that held from one that checked nothing."""

    expectations = 0


tally = _Tally()


def scenario(
    id: str,
    *,
    faulty_in: str | None = None,
    may_fail_in: Mapping[str, str] | None = None,
    may_crash: bool = False,
    links: Sequence[str] = (),
) -> pytest.MarkDecorator:
    """Mark a test as a scenario. The harness reads the arguments as literals, without import.

    `faulty_in` speaks of mlx-lm's versions, or of the package that it begins with: "mlx==0.31.2".
    `may_fail_in` gives, by device, further versions on which the fault may or may not show.
    `may_crash` keeps it from running against a server at a URL unless it is asked for.
    """
    return pytest.mark.scenario(
        id, faulty_in=faulty_in, may_fail_in=may_fail_in, may_crash=may_crash, links=links
    )


def control(condition: bool, what: str = "the baseline is right") -> None:
    """State what must hold before the scenario's expectation means anything."""
    if not condition:
        raise ControlFailed(f"expected that {what}")


def expect(observed: object, expected: object, what: str = "value") -> None:
    """State the right outcome."""
    tally.expectations += 1
    if observed != expected:
        violation(f"{what}: expected {expected!r}, observed {observed!r}")


def violation(detail: str) -> NoReturn:
    """Report the bug directly, as a scenario about a crash does for that one exception."""
    raise Violation(detail)


def require(present: bool, feature: str, *, since: str) -> None:
    """Leave a release out if it predates `feature`.

    On a later release the feature has been renamed or removed. That is an error: leaving the
    scenario out there could make a patch look droppable.
    """
    if present:
        return
    import mlx_lm  # Late: a scenario against a URL has none.

    if Version(mlx_lm.__version__) < Version(since):
        raise NotApplicable(f"no {feature} before mlx-lm {since}")
    raise LookupError(f"mlx-lm {mlx_lm.__version__} should have {feature}, but its API has changed")
