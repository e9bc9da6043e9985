"""Draws inputs around named ones. A half-made fix is wrong a step or two from its own test."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, product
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
_MOST_PAIRED = 7  # Dimensions of up to so many values are also tried in pairs.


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


def beside_a_witness(
    workload: Workload[Any], input: Input, among: Sequence[Input]
) -> Iterator[Input]:
    """With one dimension changed, or two that belong together. `among` are all of its patch's."""
    own = workload.dimensions_at(input)
    for name, values in own.items():
        if name not in workload.ways and len(values) > (_MOST_SHARED if name in input else _FEW):
            sharing = [each for each in among if name in each] if name in input else among
            shared = values if name in input else values[:_MOST_SHARED]
            values = shared[sharing.index(input) :: len(sharing)]
        yield from (input | {name: value} for value in values)
    # Another way has dimensions that this one lacks.
    for step in (input | {name: value} for name in workload.ways for value in own.get(name, ())):
        opened = workload.dimensions_at(step, held=own)
        yield from (step | {name: value} for name in opened for value in opened[name][1:_FEW])
    # Those that it mentions are what its fault depends on.
    mentioned = [name for name in own if name in input and len(own[name]) <= _MOST_PAIRED]
    for names in combinations(mentioned, 2):
        for values in product(*map(own.__getitem__, names)):
            yield input | dict(zip(names, values, strict=True))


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
