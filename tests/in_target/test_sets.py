"""Any set of patches that `apply()` can choose keeps every rule that stock keeps."""

import importlib
import pkgutil

import mlx_lm.server
import pytest

import mlx_stopgap
import stopgap_scenarios
from mlx_stopgap._core.catalog import PATCHES
from mlx_stopgap._core.patch import KINDS
from stopgap_harness.kit.http import reciter
from stopgap_harness.kit.workloads.named import named_in
from stopgap_harness.kit.workloads.workload import workload

pytestmark = [
    pytest.mark.on("==0.31.3", "==0.32.2"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning"),
]
TEXT, MARKERS = "server-text-matching", "server-markers"
CHAT = {"route": "chat/completions", "tools": "offered"}
# Each meets the faults of two patches.
CROSSING = [
    CHAT | {"said": "aCALLb.", "stops": ["me"], "split": "merged"},
    CHAT | {"said": "CALL", "stops": ["nam"], "route": "chat/completions, streamed"},
    CHAT | {"said": "<think>a END</think>b END", "stops": ["END"], "split": "merged"},
    {"said": "a<", "stops": ["<!"], "top_logprobs": 2, "choice": "dice"},
    {"turn": "second", "path": "speculative", "cache": "window", "penalty": ["repetition", 20]},
    {"field": ["prompt", [1]], "route": "completions", "path": "seeded"},
]


@pytest.fixture(scope="module")
def on_stock():
    """The first input of each scenario, and those above. Each with the rules that stock breaks."""
    files = pkgutil.iter_modules(stopgap_scenarios.__path__, "stopgap_scenarios.")
    named = [each for file in files for _, each in named_in(importlib.import_module(file.name))]
    inputs = [(each.workload, each.inputs[0]) for each in named]
    inputs += [("server", each) for each in CROSSING]
    # The first depends on timing, and the second is slow and meets only one patch.
    inputs = [(name, i) for name, i in inputs if "client" not in i and "any_arch" not in i]
    return [(name, input, workload(name).observe(input).broken) for name, input in inputs]


def newly_broken(on_stock, is_wanted):
    for server in [*reciter._running]:  # A running one keeps the loop that it started with.
        server.close()
    return [
        (input, broken[rule])
        for name, input, before in on_stock
        if is_wanted(name)
        for broken in [workload(name).observe(input).broken]
        for rule in broken.keys() - before.keys()
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_one_kind(on_stock, kind):
    mlx_stopgap.apply(only=kind)
    assert newly_broken(on_stock, lambda name: True) == []


@pytest.mark.parametrize("patch", PATCHES)
def test_all_but_one(on_stock, patch):
    if not next(each.applied for each in mlx_stopgap.apply() if each.id == patch):
        pytest.skip("its gate is off")
    mlx_stopgap.apply(disable=patch)
    is_of_the_server = patch.startswith("server-")
    assert newly_broken(on_stock, lambda name: (name == "server") == is_of_the_server) == []


def test_what_the_probes_pick_where_stops_are_matched_as_text(request):
    """tests/test_in_targets.py runs this on such a fork."""
    if not hasattr(mlx_lm.server, "_matching"):
        pytest.skip("for a fork")
    on_stock = request.getfixturevalue("on_stock")
    assert applied(mlx_stopgap.apply()) == {MARKERS}
    assert newly_broken(on_stock, lambda name: name == "server") == []
    assert reciter.reciter().say("cENDxy", stop="END").text == "c"


def applied(decisions):
    return {each.id for each in decisions if each.applied} & {TEXT, MARKERS}


def test_a_patch_comes_and_goes_with_the_one_that_it_needs():
    assert applied(mlx_stopgap.apply(only=TEXT)) == {TEXT, MARKERS}
    assert applied(mlx_stopgap.revert(MARKERS)) == set()
    decisions = mlx_stopgap.apply(disable=MARKERS)
    assert applied(decisions) == applied(mlx_stopgap.apply(only=TEXT)) == set()
    assert f"it needs {MARKERS}" in next(each.reason for each in decisions if each.id == TEXT)
    assert applied(mlx_stopgap.apply(force=TEXT)) == applied(mlx_stopgap.apply()) == {TEXT}
