"""How a patch changes the answers to generated inputs."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from textwrap import shorten
from typing import Any, Literal

from stopgap_harness.wire.observations import NOT_TAKEN, Drawn, Observation, refusal_of

Kind = Literal["mended", "harmed", "undecided", "unchecked", "unmended"]

_FEW_TOKENS = 4  # How much later than stock a patch may deliver something.
_ROUNDING = 2e-3
_MEANINGS: dict[Kind, str] = {
    "mended": "it fixes {}",
    "harmed": "it breaks {}",
    "undecided": "it gives a different answer to {}, and no rule says which is right",
    "unchecked": "{} ended in an error, or did not repeat",
    "unmended": "it does not fix {}",
}


@dataclass(frozen=True)
class Difference:
    """The smallest input of one kind, and how many there were."""

    kind: Kind
    count: int
    family: str  # The workload.
    input: dict[str, Any]
    stock: str
    patched: str
    among_ours: bool = False  # Both sides had our other patches.
    without_siblings: bool = False  # Neither had the other patches of its installer.

    def describe(self, inputs: int) -> str:
        others = ", with our other patches on both sides" if self.among_ours else ""
        others += ", with the rest of its installer off" if self.without_siblings else ""
        what = _MEANINGS[self.kind].format(f"{self.count} of {inputs} generated inputs")
        sides = [f"Unpatched: {self.stock.rstrip('.')}", f"Patched: {self.patched.rstrip('.')}"]
        if self.stock == self.patched:  # They differ in numbers, which would say nothing.
            sides = []
        elif self.kind == "harmed":  # What goes wrong comes first.
            sides.reverse()
        example = f"That is {self.family}, with {in_words(self.input)}"
        return ". ".join([f"{what}{others}", *sides, example])


def in_words(value: Any) -> str:
    """Of an input or an answer."""
    if isinstance(value, dict):
        pairs = (f"{key.replace('_', ' ')} {in_words(each)}" for key, each in value.items())
        return ", ".join(pairs) or "the defaults"
    if isinstance(value, list):
        return f"({', '.join(map(in_words, value))})"
    return (
        repr(value)
        if isinstance(value, str) and not value.replace(" ", "_").isidentifier()
        else str(value)
    )


@dataclass(frozen=True)
class InputComparison:
    target: str
    patch: str
    families: tuple[str, ...]  # The workloads.
    inputs: int
    differences: tuple[Difference, ...] = ()
    uninstalled: str | None = None  # Why only stock was run.
    error: str | None = None  # Why there were no inputs.
    seconds: float = field(default=0, compare=False)
    seed: int = 0
    unreached: tuple[str, ...] | None = None  # Lines of the patch, if they were followed.
    # For a patch with no test: the last earlier target where it changed inputs, and how many.
    earlier: str | None = None
    earlier_inputs: int = 0

    @property
    def shows_a_change(self) -> bool:
        return any(each.kind in ("mended", "undecided") for each in self.differences)


@dataclass(frozen=True)
class Pair:
    drawn: Drawn
    stock: Observation
    patched: Observation | None  # None if the patch could not be installed.
    among_ours: bool = False
    is_this_fault: bool = False  # The patch mends this input on another target.
    patch_has_no_test: bool = False  # Any change counts, also from one wrong answer to another.

    @property
    def applies(self) -> bool:
        sides = [self.stock, self.patched or self.stock]
        if sides[1].answer == NOT_TAKEN:
            return False
        return any(each.kind != "not_applicable" for each in sides) or not agree(
            *(each.answer for each in sides)
        )

    @property
    def is_all_right(self) -> bool:
        return self.patched is not None and self.patched.kind == "right"

    def kind(self, refuses: Collection[str]) -> Kind | Literal["spoiled"] | None:
        """`refuses` are the fields whose wrong values the patch sets out to refuse."""
        stock, patched = self.stock, self.patched or self.stock
        if patched.answer == NOT_TAKEN:
            return None
        if "error" in (stock.kind, patched.kind):
            return "unchecked"
        if self.is_this_fault:
            return "unmended"
        if stock.kind == "wrong":
            is_better = patched.kind != "not_applicable" and {*patched.broken} < {*stock.broken}
            is_alike = patched.broken.keys() == stock.broken.keys() and agree(
                stock.answer, patched.answer
            )
            if self.patch_has_no_test and not (is_better or is_alike):
                return "undecided"
            return "mended" if is_better else "spoiled"
        if self.patch_has_no_test and patched.is_close:
            return "undecided"  # It may trade precision for memory or speed, on purpose.
        if stock.kind == "right" and (patched.kind != "right" or self._withheld()):
            return "harmed"
        if _is_refusal(patched) and stock.kind == "right" and not _is_refusal(stock):
            return None if patched.answer in map(refusal_of, refuses) else "harmed"
        return (
            None
            if stock.kind == patched.kind and agree(stock.answer, patched.answer)
            else "undecided"
        )

    def summary(self, kind: Kind, count: int) -> Difference:
        stock, patched = _words(self.stock), _words(self.patched)
        if self.patched and self.is_all_right and (withheld := self._withheld()):
            what, theirs = withheld[0], self.patched.delivered
            other = next((each for each in theirs if each not in self.stock.delivered), "nothing")
            stock = f"{what} at token {self.stock.delivered[what]}" if what in theirs else what
            patched = f"at token {theirs[what]}" if what in theirs else other
        drawn = self.drawn
        return Difference(kind, count, drawn.workload, drawn.input, stock, patched, self.among_ours)

    def _withheld(self) -> list[str]:
        theirs = (self.patched or self.stock).delivered
        promised = self.stock.delivered if self.stock.kind == "right" else {}
        return [w for w, token in promised.items() if theirs.get(w, math.inf) > token + _FEW_TOKENS]


def agree(one: Any, other: Any) -> bool:
    """Two answers, up to rounding."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(agree, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, abs_tol=_ROUNDING) or repr(one) == repr(other)
    return bool(one == other)


def _is_refusal(observation: Observation) -> bool:
    answer = observation.answer
    return isinstance(answer, dict) and answer in map(refusal_of, map(str, answer.values()))


def _of_an_answer(answer: Any) -> str:
    """Rows of numbers mean nothing to a reader."""
    words = answer if isinstance(answer, str) else in_words(answer)
    is_readable = len(words) < 40 or len(re.findall(r"\d+", words)) < 6
    return shorten(words, 100) if is_readable else "a result that breaks no rule"


def _words(observation: Observation | None) -> str:
    if observation is None:
        return "not run"
    if observation.kind == "right" and observation.answer is not None:
        return "refused" if _is_refusal(observation) else _of_an_answer(observation.answer)
    words = next(iter(observation.broken.values()), observation.detail or observation.kind)
    return shorten(words, 240)
