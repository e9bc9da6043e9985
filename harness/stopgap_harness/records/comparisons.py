"""How stock and one patch differ on generated inputs."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from stopgap_harness.wire.observations import TIMED_OUT, Observation, refusal_of

Kind = Literal["mended", "harmed", "undecided", "unchecked", "unmended"]

_FEW_TOKENS = 4  # How much later than stock a patch may deliver something.
_MEANINGS: dict[Kind, str] = {
    "mended": "stock is wrong and patched is right",
    "harmed": "stock is right and patched is not",
    "undecided": "stock and patched differ, and no rule says which is right",
    "unchecked": "the comparison ended in an error",
    "unmended": "stock is wrong, and the patch does not mend it",
}


class Pair(NamedTuple):
    family: str
    input: dict[str, Any]
    stock: Observation
    patched: Observation | None  # None if the patch could not be installed.


@dataclass(frozen=True)
class Difference:
    """The smallest input of one kind, and how many there were."""

    kind: Kind
    count: int
    family: str
    input: dict[str, Any]
    stock: str
    patched: str


@dataclass(frozen=True)
class InputComparison:
    target: str
    patch: str
    families: tuple[str, ...]
    inputs: int
    differences: tuple[Difference, ...] = ()
    uninstalled: str | None = None  # Why only stock was run.
    error: str | None = None  # Why a family gave no inputs.
    seconds: float = field(default=0, compare=False)

    def describe(self, kind: Kind) -> str | None:
        for each in (each for each in self.differences if each.kind == kind):
            return (
                f"on {each.count} of {self.inputs} generated inputs {_MEANINGS[kind]}. The "
                f"smallest, of {each.family}, is {json.dumps(each.input)}. Stock: {each.stock}. "
                f"Patched: {each.patched}"
            )
        return None


def differences_in(
    pairs: Iterable[Pair], refuses: Collection[str], owes_all: bool = False
) -> tuple[Difference, ...]:
    """`refuses` are the fields whose wrong values the patch sets out to refuse.

    With `owes_all`, every wrong answer is the patch's own fault, so none may be left on stock.
    """
    by_kind: dict[Kind, list[Pair]] = defaultdict(list)
    for pair in pairs:
        if kind := _kind(pair.stock, pair.patched, refuses):
            by_kind[kind].append(pair)
        elif owes_all and pair.stock.kind == "wrong":
            by_kind["unmended"].append(pair)
    return tuple(
        Difference(kind, len(alike), family, input, *_both_in_words(stock, patched))
        for kind, alike in by_kind.items()
        for family, input, stock, patched in [min(alike, key=lambda p: len(json.dumps(p.input)))]
    )


def _kind(stock: Observation, patched: Observation | None, refuses: Collection[str]) -> Kind | None:
    if stock.kind == "error":
        # To keep a patch is safe, so a hang that it mends need not be told from a slow machine.
        is_mended = stock.answer == TIMED_OUT and patched is not None and patched.kind == "right"
        return "mended" if is_mended else "unchecked"
    if patched is None:
        return "unmended" if stock.kind == "wrong" else None
    match stock.kind, patched.kind:
        case _, "error":
            return "unchecked"
        case "wrong", "right":
            return "mended"
        case "right", "wrong" | "not_applicable":
            return "harmed"
        case "right", "right" if _withheld(stock, patched):
            return "harmed"
        case "right", "right" if _is_refusal(patched) and not _is_refusal(stock):
            return None if patched.answer in map(refusal_of, refuses) else "harmed"
    return None if (stock.kind, stock.answer) == (patched.kind, patched.answer) else "undecided"


def _withheld(stock: Observation, patched: Observation) -> list[str]:
    return [
        what
        for what, token in stock.delivered.items()
        if patched.delivered.get(what, math.inf) > token + _FEW_TOKENS
    ]


def _is_refusal(observation: Observation) -> bool:
    answer = observation.answer
    return isinstance(answer, dict) and answer in map(refusal_of, map(str, answer.values()))


def _both_in_words(stock: Observation, patched: Observation | None) -> tuple[str, str]:
    if not (patched and patched.kind == "right" and (withheld := _withheld(stock, patched))):
        return _words(stock), _words(patched)
    what = withheld[0]
    if what in patched.delivered:
        return f"{what} at token {stock.delivered[what]}", f"at token {patched.delivered[what]}"
    return what, next(
        (each for each in patched.delivered if each not in stock.delivered), "nothing"
    )


def _words(observation: Observation | None) -> str:
    if observation is None:
        return "not run"
    if observation.kind == "right" and observation.answer is not None:
        return "refused" if _is_refusal(observation) else json.dumps(observation.answer).strip('"')
    return observation.detail or observation.kind.replace("_", " ")
