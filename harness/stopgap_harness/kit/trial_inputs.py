"""The arguments that Hypothesis tries. Windows are 8 tokens, so most prompts outgrow them."""

from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, settings
from hypothesis import strategies as st

from stopgap_harness.kit.small_values import VOCABULARY

Arguments = dict[str, Any]

_SIZE = st.integers(1, 20)
# Caches grow 256 tokens at a time.
_SIZE_OR_LONG = st.sampled_from([*range(1, 21), 254, 260])
_LENGTH = st.integers(1, 10)
_STEP = st.sampled_from([2048, 8, 5, 3, 2])
_TICK = st.just(0) | st.integers(0, 6)


def settings_for(examples: int, *phases: Phase) -> settings:
    return settings(
        max_examples=examples,
        phases=phases,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )


def _tokens(count: int, row: int = 0) -> list[int]:
    """Only lengths are drawn, which leaves little to shrink. Rows differ from their first token."""
    return [1 + (10 * row + at) % (VOCABULARY - 1) for at in range(count)]


@st.composite
def _cached(draw: st.DrawFn) -> Arguments:
    size, length, step = draw(_SIZE_OR_LONG), draw(_LENGTH), draw(_STEP)
    return {"prompt": _tokens(size), "length": length, "step": step if size < 99 else 2048}


@st.composite
def _churn(draw: st.DrawFn) -> Arguments:
    stay = st.sampled_from([0, 0, 0, 0, 1, 2, 4])
    rows = draw(st.lists(st.tuples(_SIZE, _LENGTH, _TICK, stay), min_size=1, max_size=4))
    requests = [
        {"prompt": _tokens(size, row), "length": length, "arrives": tick}
        | ({"leaves": tick + stays} if stays else {})
        for row, (size, length, tick, stays) in enumerate(rows)
    ]
    return {"requests": requests, "step": draw(_STEP)}


@st.composite
def _checkpoint(draw: st.DrawFn) -> Arguments:
    sizes, tail = draw(st.lists(_SIZE, min_size=1, max_size=3)), draw(st.integers(1, 3))
    prompts = [_tokens(size + tail, row) for row, size in enumerate(sizes)]
    return {"prompts": prompts, "tail": tail, "step": draw(_STEP)}


@st.composite
def _turns(draw: st.DrawFn) -> Arguments:
    rows = draw(st.lists(st.tuples(_SIZE, _LENGTH), min_size=1, max_size=3))
    return {
        "prompts": [_tokens(size, row) for row, (size, _) in enumerate(rows)],
        "length": draw(st.integers(1, 4)),
        "more": [_tokens(more, row + 3) for row, (_, more) in enumerate(rows)],
    }


@st.composite
def _reuse(draw: st.DrawFn, least_more: int, is_cut: bool) -> Arguments:
    size, length = draw(_SIZE_OR_LONG), draw(st.integers(1, 4))
    cut = {"cut": draw(st.just(0) | st.integers(0, size + length - 1))} if is_cut else {}
    more = draw(st.just(least_more) | _LENGTH)
    return {"prompt": _tokens(size), "length": length, **cut, "more": _tokens(more, 4)}


@st.composite
def _speculation(draw: st.DrawFn) -> Arguments:
    return {
        "draft": draw(st.sampled_from([100, 0, 0.2])),  # Seldom right, always, and at times.
        "prompt": _tokens(draw(st.integers(1, 10))),
        "length": draw(_LENGTH),
        "drafts": draw(st.integers(1, 3)),
        "spare": draw(st.sampled_from([0, 3])),
    }


@st.composite
def _quantized(draw: st.DrawFn) -> Arguments:
    size, length = draw(_SIZE), draw(st.integers(1, 4))
    return {"prompt": _tokens(size), "length": length, "start": draw(st.sampled_from([0, 0, 6]))}


STRATEGIES: dict[str, st.SearchStrategy[Arguments]] = {
    "cached": _cached(),
    "churn": _churn(),
    "checkpoint": _checkpoint(),
    "turns": _turns(),
    "trim": _reuse(1, is_cut=True),
    "save": _reuse(1, is_cut=False),
    "fetch": _reuse(0, is_cut=True),
    "speculation": _speculation(),
    "quantized": _quantized(),
}
