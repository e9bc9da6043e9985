"""What counts as a difference between two replies."""

import mlx.core as mx
import pytest

from stopgap_harness.kit.greedy import difference
from stopgap_harness.kit.models.small import small_config
from stopgap_harness.worker.hunt_search import Search

pytestmark = pytest.mark.on("==0.32.2")

INF, NAN = float("inf"), float("nan")


@pytest.mark.parametrize(
    ("found", "expected", "said"),
    [
        ([(0, [-1, -2])], [(0, [-1.001, -2])], ""),
        ([(0, [-1, -INF])], [(0, [-1, -INF])], ""),
        # A near tie, after which the replies have nothing in common.
        ([(0, [-1, -1.001]), (0, [0, -9])], [(1, [-1.001, -1]), (1, [-9, 0])], ""),
        ([(0, [-1, -2])], [(0, [-1, -2.1])], "log-probabilities off by 0.1 at step 1"),
        ([(0, [-1, NAN])], [(0, [-1, -2])], "log-probabilities off by nan at step 1"),
        ([(1, [-1, -2])], [(0, [-1, -2])], "tokens [1], expected [0]"),
        ([], [(0, [-1, -2])], "tokens [], expected [0]"),
    ],
)
def test_difference(found, expected, said):
    found, expected = ([(t, mx.array(row)) for t, row in each] for each in (found, expected))
    assert difference(found, expected).partition(";")[0] == said


@pytest.mark.parametrize("arch", ["llama", "qwen3"])
def test_sound_models_give_no_finding(uncompiled, arch):
    for trial in ("cached", "churn"):
        search = Search(arch, small_config(arch), 7, trial, 8, lambda arguments: None)
        assert (list(search.findings()), search.refusal()) == ([], None)
