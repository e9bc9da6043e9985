"""What a workload is, and how it judges one input."""

import importlib
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Generic, TypeGuard, TypeVar

from stopgap_harness.kit.checks import NotApplicable, NotTaken, Violation
from stopgap_harness.kit.workloads.threads import on_thread
from stopgap_harness.wire.observations import NOT_TAKEN, Input, Observation

Session = TypeVar("Session")
Dimensions = Mapping[str, Sequence[Any]]  # The values of each, the simplest first.
Given = SimpleNamespace  # An input, with a value for every dimension.

_BY_NAME: dict[str, "Workload[Any]"] = {}


@dataclass
class Workload(Generic[Session]):
    name: str
    dimensions: Dimensions
    run: Callable[[Given], Session]
    # What a client relies on, as JSON. A patch that changes it does something.
    answer: Callable[[Session], Any] = lambda session: session
    # What the client got, each with the token at which it came. A patch must not withhold any.
    delivered: Callable[[Session], dict[str, int]] = lambda session: {}
    # The dimensions that mean something for this input, where that is not all of them.
    varied: Callable[[Given], Dimensions] | None = None
    is_cheap: bool = False  # An input takes under a millisecond, so every value is always tried.
    rules: dict[str, Callable[[Given, Session], None]] = field(default_factory=dict)
    is_close: Callable[[Session], bool] = lambda session: False  # See `Observation`.
    ways: Collection[str] = ()  # The dimensions that choose which code of mlx-lm serves a case.

    def __post_init__(self) -> None:
        _BY_NAME[self.name] = self

    def rule(self, check: Callable[[Given, Session], None]) -> Callable[[Given, Session], None]:
        """Add a rule, under the function's name. It judges with `expect`, where it applies."""
        self.rules[check.__name__] = check
        return check

    def given(self, input: Input) -> Given:
        if unknown := input.keys() - self.dimensions.keys():
            raise LookupError(f"the workload {self.name} has no dimension {min(unknown)!r}")
        return Given(**{name: values[0] for name, values in self.dimensions.items()} | input)

    def dimensions_at(self, input: Input, held: Collection[str] = ()) -> Dimensions:
        """Those to vary."""
        dimensions = self.varied(self.given(input)) if self.varied else self.dimensions
        return {name: values for name, values in dimensions.items() if name not in held}

    def observe(self, input: Input) -> Observation:
        """An exception that never passed through mlx-lm is ours, and is not caught."""
        given = self.given(input)
        try:
            session = on_thread(getattr(given, "thread", "main"), lambda: self.run(given))
        except (NotApplicable, Exception) as error:
            return self._stopped_by(error)
        finally:
            _renew_the_random_state()
        broken = {}
        for name, check in self.rules.items():
            try:
                check(given, session)
            except Violation as violation:
                broken[name] = str(violation)
        answer, delivered = self.answer(session), self.delivered(session)
        return Observation(
            "wrong" if broken else "right", answer, "", delivered, broken, self.is_close(session)
        )

    def _stopped_by(self, error: BaseException) -> Observation:
        causes = [*_with_its_causes(error)]
        if missing := next(filter(_lacks_a_package, causes), None):
            raise missing from None
        if refusal := next((each for each in causes if isinstance(each, NotTaken)), None):
            return Observation("not_applicable", NOT_TAKEN, str(refusal))
        if isinstance(error, NotApplicable):
            # A model that mlx-lm lacks ends otherwise than one that we cannot make small.
            answer = "no such module" if _is_missing_from_mlx_lm(error.__cause__) else None
            return Observation("not_applicable", answer, str(error))
        if not any(map(_is_of_mlx_lm, _files_of(error))):
            raise error
        how = f"{type(error).__name__}: {error}"
        return Observation("wrong", broken=dict.fromkeys(self.rules or ["runs"], how))


def workload(name: str) -> Workload[Any]:
    """One of ours, or one that a project's scenario file has made."""
    if name not in _BY_NAME:
        importlib.import_module(f"{__package__}.{name}")
    return _BY_NAME[name]


def _renew_the_random_state() -> None:
    """Before mlx 0.32, an error in a compiled sampler spoils it for every later input."""
    import mlx.core as mx  # Late: a scenario against a URL has none.

    mx.random.seed(0)


def _with_its_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _is_missing_from_mlx_lm(error: BaseException | None) -> bool:
    return isinstance(error, ModuleNotFoundError) and str(error.name).startswith("mlx_lm")


def _lacks_a_package(error: BaseException | None) -> TypeGuard[ModuleNotFoundError]:
    """Whether a project's code imports one late. That is a fault of the environment."""
    if not isinstance(error, ModuleNotFoundError) or _is_missing_from_mlx_lm(error):
        return False
    importer = _files_of(error)[-1]
    return not (_is_of_mlx_lm(importer) or "site-packages" in importer.parts)


def _files_of(error: BaseException) -> list[Path]:
    frames = traceback.extract_tb(error.__traceback__)
    return [Path(frame.filename) for frame in frames if "importlib" not in frame.filename]


def _is_of_mlx_lm(file: Path) -> bool:
    return file.is_relative_to(Path(str(importlib.import_module("mlx_lm").__file__)).parent)
