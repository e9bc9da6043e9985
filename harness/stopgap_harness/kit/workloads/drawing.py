"""Draws inputs around named ones. A half-made fix is wrong a step or two from its own test."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeVar

import hypothesis
from hypothesis import strategies as st

from stopgap_harness.kit.workloads.workload import Workload
from stopgap_harness.wire.observations import IMPORTED_ELSEWHERE, Input

T = TypeVar("T")

_MOST_CHANGES = 3
# A dimension with more values than this is shared out among the inputs that do not mention it,
_FEW = 5
_MOST_SHARED = 40  # and only so many of them are tried.


def settings_for(examples: int, *phases: hypothesis.Phase) -> hypothesis.settings:
    return hypothesis.settings(
        max_examples=examples,
        phases=phases,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )


@st.composite
def around(
    draw: st.DrawFn, workload: Workload[Any], named: Sequence[Input], held: Collection[str]
) -> Input:
    """A named input with a few dimensions changed, half of them among those that it mentions."""
    input = dict(draw(st.sampled_from(named)))
    mentioned = list(input)
    for _ in range(draw(st.integers(1, _MOST_CHANGES))):
        dimensions = workload.dimensions_at(input, held)
        preferred = [name for name in mentioned if name in dimensions]
        takes_a_mentioned_one = bool(preferred) and draw(st.booleans())
        name = draw(st.sampled_from(preferred if takes_a_mentioned_one else [*dimensions]))
        # That value takes a process of its own, so only the single steps try it.
        values = [each for each in dimensions[name] if each != IMPORTED_ELSEWHERE]
        input[name] = draw(st.sampled_from(values))
    return input


def single_steps(
    workload: Workload[Any], input: Input, share: slice, held: Collection[str]
) -> Iterator[Input]:
    """The input with one dimension changed."""
    for name, values in workload.dimensions_at(input, held).items():
        takes_all = name in input or len(values) <= _FEW or workload.is_cheap
        for value in values if takes_all else values[:_MOST_SHARED][share]:
            yield input | {name: value}


def beside_a_witness(workload: Workload[Any], input: Input, share: slice) -> Iterator[Input]:
    """With one dimension changed; and by each other way, with one that only that way has."""
    own = workload.dimensions_at(input)
    for name, values in own.items():
        takes_all = name in workload.ways or len(values) <= (
            _MOST_SHARED if name in input else _FEW
        )
        for value in values if takes_all else values[:_MOST_SHARED][share]:
            yield (step := input | {name: value})
            opened = workload.dimensions_at(step, held=own) if name in workload.ways else {}
            yield from (step | {key: each} for key in opened for each in opened[key][1:_FEW])


def simpler(workload: Workload[Any], input: Input) -> Iterator[Input]:
    """With one dimension at an earlier value, the greatest simplification first."""
    for name in input:
        yield {key: value for key, value in input.items() if key != name}
    for name, values in workload.dimensions_at(input).items():
        if name in input and input[name] in values:
            earlier = values[1 : min(values.index(input[name]), 4)]
            yield from (input | {name: value} for value in earlier)


def without_defaults(workload: Workload[Any], input: Input) -> Input:
    # As text, since Python takes 0, 0.0 and False for equal.
    return {k: v for k, v in input.items() if repr(v) != repr(workload.dimensions[k][0])}


def examples_of(strategy: st.SearchStrategy[T], count: int, seed: str) -> list[T]:
    drawn: list[T] = []

    @hypothesis.seed(seed)
    @settings_for(count, hypothesis.Phase.generate)
    @hypothesis.given(strategy)
    def draw(example: T) -> None:
        drawn.append(example)

    draw()
    return drawn
