"""Searches one trial on one architecture for faults, and shrinks each to its smallest case."""

import functools
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import hypothesis
from hypothesis import Phase

from stopgap_harness.kit.models.small import Unfit
from stopgap_harness.kit.models.weights import build
from stopgap_harness.kit.trials import spellings
from stopgap_harness.kit.trials.outcomes import Outcome, outcome_of
from stopgap_harness.kit.workloads.drawing import settings_for
from stopgap_harness.kit.workloads.model import Arguments, hunted, switches_of
from stopgap_harness.wire.cases import Case

# A count and not a time, so that a seed repeats a run on any machine.
_MOST_SHRINKS = 150


class _StillThere(Exception):
    pass


@dataclass
class Search:
    arch: str
    config: dict[str, Any]
    seed: int
    trial: str
    examples: int
    on_case: Callable[[Arguments], None]

    def __post_init__(self) -> None:
        self._tried: dict[tuple[str, int], Outcome] = {}
        self._build = functools.cache(functools.partial(build, self.arch, self.config))

    def findings(self) -> Iterator[tuple[Case, str]]:
        """One case for each kind of fault, so that a crash does not hide a wrong reply."""
        self._explore(lambda arguments: self._try(arguments, self.seed), Phase.generate)
        for kind, name in dict.fromkeys(each.fault for each in self._outcomes() if each.fault):
            if arguments := self._smallest((kind, name)):
                differs, raises = (name, None) if kind == "differs" else (None, name)
                case = Case(
                    self.arch, self.config, self.seed, self.trial, arguments, differs, raises
                )
                yield case, self._try(arguments, self.seed).detail

    def refusal(self) -> str | None:
        """Why mlx-lm refused cases, if it did."""
        whys = [each.detail for each in self._outcomes() if each.kind == "refused"]
        if whys and len(whys) < len(self._tried):
            return f"in {len(whys)} of {len(self._tried)} cases: {whys[0]}"
        return next(iter(whys), None)

    def _outcomes(self) -> list[Outcome]:
        return list(self._tried.values())

    def _try(self, arguments: Arguments, seed: int) -> Outcome:
        key = json.dumps(arguments), seed
        if key not in self._tried:
            self.on_case(arguments)
            models = functools.partial(self._build, seed)
            self._tried[key] = outcome_of(self.trial, arguments, models)
        return self._tried[key]

    def _smallest(self, fault: tuple[str, str]) -> Arguments | None:
        smallest, limit = None, len(self._tried) + _MOST_SHRINKS

        def check(arguments: Arguments) -> None:
            if len(self._tried) >= limit and (json.dumps(arguments), self.seed) not in self._tried:
                return
            # A near tie inside the model, as between two experts, is gone with other weights.
            # Rounding to 8 bits tips far more of them.
            seeds = range(self.seed, self.seed + (5 if fault[1] == "rounded" else 2))
            if all(self._try(arguments, seed).fault == fault for seed in seeds):
                nonlocal smallest
                smallest = arguments  # Hypothesis ends by running its smallest again.
                raise _StillThere

        with suppress(_StillThere):
            self._explore(check, Phase.generate, Phase.shrink)
        return smallest

    def _explore(self, check: Callable[[Arguments], object], *phases: Phase) -> None:
        @hypothesis.seed(f"{self.seed} {self.arch} {self.trial}")
        @settings_for(self.examples, *phases)
        @hypothesis.given(hunted(self.trial))
        def explore(arguments: Arguments) -> None:
            check(arguments)

        explore()


@dataclass
class SpellingSearch:
    """The `config` oracle. It tries a list of settings, the simplest first, and so shrinks none."""

    arch: str
    config: dict[str, Any]
    seed: int
    is_real: bool  # A real configuration is tried as it is.
    on_case: Callable[[Arguments], None]

    def __post_init__(self) -> None:
        self._refusals: list[str] = []

    def findings(self) -> Iterator[tuple[Case, str]]:
        """One case for each kind of fault."""
        seen = set()
        for config, saved in self._pairs():
            self.on_case(arguments := {"config": config, "saved": saved})
            models = functools.partial(build, self.arch, config, self.seed)
            kind, name, detail = outcome = outcome_of("respelled", arguments, models)
            if kind == "refused":
                self._refusals.append(detail)
            if outcome.fault and outcome.fault not in seen:
                seen.add(outcome.fault)
                fault = (name, None) if kind == "differs" else (None, name)
                yield Case(self.arch, config, self.seed, "respelled", arguments, *fault), detail

    def refusal(self) -> str | None:
        return next(iter(self._refusals), None)

    def _pairs(self) -> list[spellings.Pair]:
        if self.is_real:
            return [spellings.both(self.arch, self.config)]
        pairs, whys = [], []
        for rope in spellings.ROPES:
            try:
                pairs.append(spellings.with_rope(self.arch, self.config, rope))
            except Unfit as unfit:
                whys.append(unfit)
        if not pairs:
            raise whys[0]
        for switch in switches_of(self.arch):
            with suppress(Unfit):
                config = spellings.changed(pairs[0][0], switch)
                # A key that is saved as it was given adds nothing to the first pair.
                if not switch.items() <= spellings.text_of(spellings.saved_again(config)).items():
                    pairs.append(spellings.both(self.arch, config))
        return pairs
