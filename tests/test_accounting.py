"""A project's patch goes only when each of its steps is accounted for."""

import pytest

from helpers import Report, start_stopgap

pytestmark = pytest.mark.xdist_group("accounting")

# Each line that is to be named ends in "extra", with the ids of the patches that have it.
PATCHES = """
import functools
import logging
import os
import threading
from collections import Counter

import mlx.core as mx
from mlx_lm import sample_utils
from mlx_lm.generate import PromptProcessingBatch
from mlx_lm.models import minicpm3
from mlx_lm.models.base import create_attention_mask

COUNTERS, LOCK, log = Counter(), threading.Lock(), logging.getLogger(__name__)
SOURCES = ["logits_processors", "house_processors"]
HOUSE_SLOTS, original = None, PromptProcessingBatch.extend
SPARE = int(os.environ.get("SPARE_SLOTS", 0))


def guard(prompts):
    prompts.logits_processors = [slot or [] for slot in prompts.logits_processors]


def logging_only():
    def extend(self, batch):
        try:
            result = original(self, batch)
        except Exception:
            log.exception("it failed")
            raise
        if len(self.uids) > 500:
            log.warning("a large batch")
        guard(self)
        return result

    PromptProcessingBatch.extend = extend


def counting():
    def extend(self, batch):
        original(self, batch)
        guard(self)
        COUNTERS["admitted"] += len(batch.uids)  # extra: counting

    PromptProcessingBatch.extend = extend


@functools.cache  # extra: hiding
def kind_of_slot():
    return Slot


class Slot(list):
    def __iter__(self):
        COUNTERS["steps"] += 1  # extra: hiding
        return super().__iter__()


def hiding():
    def extend(self, batch):
        with LOCK:  # extra: hiding
            original(self, batch)
        slots = getattr(self, "house_slots", self.logits_processors)  # extra: hiding
        slots = HOUSE_SLOTS or slots  # extra: hiding
        slots = [*slots, *self.tokens[len(slots) :]]  # extra: hiding
        slots = slots + self.max_tokens[len(slots) :]  # extra: hiding
        name = next(each for each in SOURCES if hasattr(self, each))  # extra: hiding
        count = min(len(getattr(self, name)), 500)  # extra: hiding
        most = count + SPARE  # extra: hiding
        slots = [each for each in slots if each != [None]]  # extra: hiding
        slots = [list(dict.fromkeys(each or ())) for each in slots]  # extra: hiding
        self.logits_processors = [kind_of_slot()(slots[at]) for at in range(most)]

    PromptProcessingBatch.extend = extend


def by_row(widens=False):
    def widening(logits, xtc_probability, xtc_threshold, xtc_special_tokens):
        probs = mx.softmax(logits.astype(mx.float32), -1)
        return cut(logits, probs, xtc_probability, xtc_threshold, xtc_special_tokens)

    def plain(logits, xtc_probability, xtc_threshold, xtc_special_tokens):
        probs = mx.softmax(logits, -1)
        return cut(logits, probs, xtc_probability, xtc_threshold, xtc_special_tokens)

    sample_utils.apply_xtc = widening if widens else plain


def cut(logits, probs, chance, threshold, spared):
    if not (0 <= threshold <= 0.5 and 0 <= chance <= 1):
        raise ValueError("XTC does not take that")
    removed = probs > mx.where(probs > threshold, probs, mx.inf).min(axis=-1, keepdims=True)
    if spared:
        removed[..., spared] = False
    return mx.where(removed & (mx.random.uniform(0, 1) <= chance), -mx.inf, logits)


def mask():
    whole = minicpm3.MiniCPM3Model.__call__

    def call(self, inputs, mask=None, cache=None):
        return whole(self, inputs, first_layers_mask(inputs, cache), cache)

    minicpm3.MiniCPM3Model.__call__ = call


def mask_and_metal():
    whole = minicpm3.MiniCPM3Model.__call__

    def call(self, inputs, mask=None, cache=None):
        known = mx.where(inputs < self.vocab_size, inputs, 0)  # extra: metal
        h = whole(self, known, first_layers_mask(inputs, cache), cache)
        return h.astype(mx.float32) if mx.metal.is_available() else h  # extra: metal

    minicpm3.MiniCPM3Model.__call__ = call


def first_layers_mask(inputs, cache):
    return create_attention_mask(inputs, cache and cache[0])


def never_read():
    PromptProcessingBatch.top_up = lambda self: guard(self)
"""
TEST = """
from mlx_lm.generate import BatchGenerator
from mlx_lm.models import llama

import mine


def test_a_processor_can_join_a_plain_request():
    mine.hiding()
    batch = BatchGenerator(llama.Model(llama.ModelArgs("llama", 8, 1, 8, 1, 1e-5, 8)))
    batch.insert([[1, 2, 3]])
    batch.next()
    batch.insert([[1]], logits_processors=[[lambda tokens, logits: logits]])
    assert len(batch.next_generated()) == 2
"""
EXTEND = 'replaces = "mlx_lm.generate:PromptProcessingBatch.extend"'
XTC = 'install = "mine:by_row"\nreplaces = "mlx_lm.sample_utils:apply_xtc"'
ENTRIES = {
    "logging": f'install = "mine:logging_only"\n{EXTEND}\nscenarios = "mixed-processor-slots"',
    "counting": 'install = "mine:counting"',
    "hiding": f'install = "mine:hiding"\n{EXTEND}\nscenarios = "mixed-processor-slots"\n'
    'tests = "test_mine.py"',
    "by-row": XTC,
    "widening": f"{XTC}\narguments = {{ widens = true }}",
    "mask": 'install = "mine:mask"',
    "metal": 'install = "mine:mask_and_metal"',
    "never-read": 'install = "mine:never_read"',
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "mine.py").write_text(PATCHES)
    (folder / "test_mine.py").write_text(TEST)
    entries = (f'[[tool.stopgap.patch]]\nid = "{id}"\n{keys}\n' for id, keys in ENTRIES.items())
    settings = '[tool.stopgap]\ntargets = ["0.31.3", "0.32.2"]\n'
    (folder / "pyproject.toml").write_text(settings + "".join(entries))
    return folder


@pytest.fixture(scope="module")
def report(folder):
    return Report.of(start_stopgap(folder, "run", "--json", "--examples=5"))


def advice_on(report, patch):
    (row,) = (each for each in report.document["advice"] if each["patch"] == patch)
    return row


@pytest.mark.parametrize("patch", ["logging", "by-row", "mask"])
def test_a_patch_that_only_mends_and_logs_can_go(report, patch):
    assert [report.verdict(t, patch)[0] for t in ("0.31.3", "0.32.2")] == ["needed", "droppable"]
    assert (advice_on(report, patch)["advice"], advice_on(report, patch)["lines"]) == ("drop", [])


@pytest.mark.parametrize("patch", ["counting", "hiding", "metal"])
def test_the_lines_that_do_something_else_are_to_stay(report, patch):
    lines = enumerate(PATCHES.split("\n"), start=1)
    extras = [
        f"mine.py:{at}" for at, line in lines if patch in line.partition("# extra:")[2].split()
    ]
    assert (advice_on(report, patch)["advice"], advice_on(report, patch)["lines"]) == (
        "trim",
        extras,
    )
    (row,) = report._where("verdicts", target="0.32.2", patch=patch)
    assert (row["verdict"], row["fault_gone"], row["no_answer"]) == ("inconclusive", False, False)


def test_a_cast_within_a_statement_shows_in_a_narrow_type(report):
    assert report.verdict("0.32.2", "widening")[0] == "needed"
    (found,) = report._where("comparisons", target="0.32.2", patch="widening")
    assert all("float16" in each["input"]["dtype"] for each in found["differences"])


def test_a_name_that_no_target_has_and_nothing_reads_is_dead(report):
    row = advice_on(report, "never-read")
    assert (row["advice"], row["replaces"]) == (
        "dead",
        ["mlx_lm.generate.PromptProcessingBatch.top_up"],
    )
    assert "delete" not in row["because"]


def test_two_runs_of_one_target_each_do_not_add_up_to_a_drop(folder, tmp_path):
    for target in ("0.31.3", "0.32.2"):
        start_stopgap(
            folder, "run", "-t", target, "-p", "hiding", "--examples=1", "--out", tmp_path
        ).communicate()
    merged = Report.of(
        start_stopgap(folder, "report", "--json", "--out", tmp_path / "all", tmp_path)
    )
    assert advice_on(merged, "hiding")["advice"] == "check"
    assert "run it again" in advice_on(merged, "hiding")["because"]


def test_track_does_not_say_to_delete_what_does_something_else(folder, history):
    arguments = "track", "--json", "-p", "hiding", "--repo", history.folder
    (track,) = Report.of(start_stopgap(folder, *arguments)).document["patches"]
    assert (track["stage"], track["drop_when"]) == ("released", None)
    assert "keep those, and drop the rest" in track["advice"]
