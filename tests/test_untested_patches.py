"""A project's patches with no test, or with tests that prove nothing, judged by the workloads."""

import shutil

import pytest

from helpers import Report, start_stopgap
from stopgap_harness.targets import sources

pytestmark = pytest.mark.xdist_group("untested")

PATCHES = """
import mlx.core as mx
from mlx_lm.generate import GenerationBatch, PromptProcessingBatch
from mlx_lm.models import base, lfm2_moe, llama


def realign(batch):
    if not any(batch.logits_processors):
        batch.logits_processors = [[] for _ in batch.uids]


def on_the_class():
    original = GenerationBatch.filter

    def filter(self, keep):
        original(self, keep)
        realign(self)

    GenerationBatch.filter = filter


def on_one_generator(generator, checked):
    batch = generator._generation_batch
    original = batch.filter

    def filter(keep):
        original(keep)
        if checked:
            realign(batch)

    batch.filter = filter


def a_little_more():
    original = GenerationBatch.filter

    def filter(self, keep):
        original(self, keep)
        realign(self)
        if len(keep) > 500:
            self.samplers = [None] * len(keep)

    GenerationBatch.filter = filter


def routing(bias_weight=1):
    def route(self, x):
        weights = mx.sigmoid(self.gate(x))
        scores = weights + bias_weight * self.expert_bias if self.use_expert_bias else weights
        chosen = mx.argpartition(scores, kth=-self.top_k, axis=-1)[..., -self.top_k :]
        weights = mx.take_along_axis(weights, chosen, axis=-1)
        if self.norm_topk_prob:
            weights = weights / (weights.sum(axis=-1, keepdims=True) + 1e-6)
        weights = weights * getattr(self, "routed_scaling_factor", 1.0)
        return (self.switch_mlp(x, chosen) * weights[..., None]).sum(axis=-2)

    lfm2_moe.Lfm2MoeSparseMoeBlock.__call__ = route


def slot_guard():
    original = PromptProcessingBatch.extend

    def extend(self, batch):
        original(self, batch)
        self.logits_processors = [each or [] for each in self.logits_processors]

    PromptProcessingBatch.extend = extend


def one_more_weight(model):
    model.spare = mx.zeros(1)


def for_llama_alone(model):
    if model.model_type != "llama":
        raise NotImplementedError("it supports only llama")


def for_the_old_release(model):
    from mlx_lm.generate import SequenceStateMachine


def never_adopted():
    original = llama.MLP.__call__
    llama.MLP.__call__ = lambda self, x: original(self, x) * 0.5


def twice():
    on_the_class()
    original = GenerationBatch.extend

    def extend(self, batch):
        realign(self)
        original(self, batch)

    GenerationBatch.extend = extend


def padding_mask():
    original = base.quantized_scaled_dot_product_attention

    def attend(queries, keys, values, scale, mask, **options):
        is_grouped = queries.shape[1] > keys[0].shape[1]
        if is_grouped and getattr(mask, "ndim", 0) == 4:
            mask = mask[:, None]
        return original(queries, keys, values, scale=scale, mask=mask, **options)

    base.quantized_scaled_dot_product_attention = attend


def lacks_a_package():
    def call(self, x):
        import no_such_package

    llama.MLP.__call__ = call


def add_spare():
    llama.MLP.spare = 1


def counts_on_itself():
    add_spare()
    assert llama.MLP.spare


def unreached():
    def shard(self, group=None):
        self.group = group

    llama.Model.shard = shard
"""
EAGER = """
import mine

mine.on_the_class()


def install(generator):
    original = generator.next
    generator.next = lambda: original()
"""
LAYERS = """
def install():
    import mlx.nn as nn

    original = nn.Linear.__call__
    nn.Linear.__call__ = lambda self, x: original(self, x)
"""
# As a project does that brought an architecture before upstream had it.
VENDORING = """
import importlib.util, sys


def register():
    name = "mlx_lm.models.gptj"
    spec = importlib.util.spec_from_file_location(name, __file__.replace("vendoring", "copied"))
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
"""
TESTS = """
from mlx_lm.generate import GenerationBatch

import mine


def test_it_is_installed():
    mine.on_the_class()
    assert GenerationBatch.filter.__module__ == "mine"


def test_on_a_copy_of_the_old_code(monkeypatch):
    monkeypatch.setattr(GenerationBatch, "filter", lambda self, keep: None)
    mine.on_the_class()
    batch = GenerationBatch.__new__(GenerationBatch)
    batch.uids, batch.logits_processors = [], [[]]
    batch.filter([])
    assert batch.logits_processors == []
"""
FILTER = 'replaces = "mlx_lm.generate:GenerationBatch.filter"'
ENTRIES = {
    "on-one-generator": 'install = "mine:on_one_generator"\ntakes = "generator"\n'
    "arguments = { checked = true }",
    "a-little-more": 'install = "mine:a_little_more"',
    "routing": 'install = "mine:routing"',
    "slot-guard": 'install = "mine:slot_guard"',
    "one-more-weight": 'install = "mine:one_more_weight"\ntakes = "model"',
    "for-llama-alone": 'install = "mine:for_llama_alone"\ntakes = "model"',
    "for-the-old-release": 'install = "mine:for_the_old_release"\ntakes = "model"',
    "never-adopted": 'install = "mine:never_adopted"',
    "covering": 'install = "mine:twice"\nreplaces = "mlx_lm.generate:GenerationBatch.extend"',
    "padding-mask": 'install = "mine:padding_mask"',
    "lacks-a-package": 'install = "mine:lacks_a_package"',
    "counts-on-itself": 'install = "mine:counts_on_itself"\n'
    'replaces = "mlx_lm.models.llama:MLP.spare"',
    "beside-another": 'install = "eager:install"\ntakes = "generator"',
    "of-mlx": 'install = "layers:install"\nreplaces = "mlx.nn:Linear.__call__"',
    "vendored": 'install = "vendoring:register"\nreplaces = "mlx_lm.models.gptj"',
    "unreached": 'install = "mine:unreached"',
    "stub": f'install = "mine:twice"\n{FILTER}\n'
    'tests = "test_mine.py::test_on_a_copy_of_the_old_code"',
    "on-the-class": f'install = "mine:on_the_class"\n{FILTER}\n'
    'tests = "test_mine.py::test_it_is_installed"',
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "mine.py").write_text(PATCHES)
    (folder / "eager.py").write_text(EAGER)
    (folder / "layers.py").write_text(LAYERS)
    (folder / "vendoring.py").write_text(VENDORING)
    shutil.copy(sources.of_release("0.32.2") / "mlx_lm/models/gptj.py", folder / "copied.py")
    (folder / "test_mine.py").write_text(TESTS)
    entries = (f'[[tool.stopgap.patch]]\nid = "{id}"\n{keys}\n' for id, keys in ENTRIES.items())
    settings = '[tool.stopgap]\ntargets = ["0.31.3", "0.32.2"]\n'
    (folder / "pyproject.toml").write_text(settings + "".join(entries))
    return folder


@pytest.fixture(scope="module")
def report(folder):
    chosen = [f"-p{id}" for id in ENTRIES if id != "covering"]
    return Report.of(start_stopgap(folder, "run", "--json", *chosen))


@pytest.mark.parametrize(
    ("patch", "verdict", "reason"),
    [
        ("on-the-class", "droppable", "Unpatched 0.32.2 gets"),
        ("on-one-generator", "droppable", "Unpatched 0.32.2 gets"),
        ("vendored", "droppable", "Unpatched 0.32.2 gets"),
        ("routing", "droppable", "Unpatched 0.32.2 gets"),
        # Another fault of 0.32.2 spoils some of the inputs that this one mends.
        ("slot-guard", "droppable", "Unpatched 0.32.2 gets"),
        ("a-little-more", "inconclusive", "no input or test needs mine.py:"),
        ("never-adopted", "needed", "differ"),
        ("padding-mask", "harmful", "own batch, quantized"),
        ("stub", "inconclusive", "runs a stand-in"),
        ("on-the-class", "droppable", "only that the patch is installed"),
    ],
)
def test_a_patch_can_go_once_stock_does_all_that_it_did(report, patch, verdict, reason):
    old, new = (row for row in report.document["verdicts"] if row["patch"] == patch)
    assert (old["verdict"], new["verdict"]) == ("needed", verdict)
    assert reason in new["reason"] and not new["kept_because"]


def test_off_leaves_mlx_its_own_method(report):
    rows = [row for row in report.document["verdicts"] if row["patch"] == "of-mlx"]
    assert ["give the same" in row["reason"] for row in rows] == [True] * 2


def test_a_patch_that_nothing_reaches_is_inconclusive(report):
    rows = [row for row in report.document["verdicts"] if row["patch"] == "unreached"]
    assert [row["verdict"] for row in rows] == ["inconclusive"] * 2
    assert "Nothing reached mine.py:" in rows[1]["reason"]


@pytest.mark.parametrize(
    ("patch", "cause"),
    [("lacks-a-package", "Add its package"), ("counts-on-itself", "with it off")],
)
def test_what_keeps_a_patch_from_being_tried_is_no_harm(report, patch, cause):
    rows = [row for row in report.document["verdicts"] if row["patch"] == patch]
    assert [(row["verdict"], cause in row["reason"]) for row in rows] == [
        ("inconclusive", True)
    ] * 2


@pytest.mark.parametrize(
    ("patch", "later"), [("for-llama-alone", "inconclusive"), ("for-the-old-release", "harmful")]
)
def test_to_refuse_a_model_is_harm_only_if_an_earlier_target_took_it(report, patch, later):
    rows = [row for row in report.document["verdicts"] if row["patch"] == patch]
    assert [row["verdict"] for row in rows] == ["inconclusive", later]


def test_a_patch_is_needed_though_another_of_its_installer_covers_for_it(report):
    old, _ = (row for row in report.document["verdicts"] if row["patch"] == "stub")
    assert old["verdict"] == "needed" and "the rest of its installer off" in old["reason"]


@pytest.mark.parametrize("patch", ["one-more-weight", "beside-another"])
def test_a_patch_of_one_object_is_credited_with_nothing_else(report, patch):
    """Neither with a change of the model's checkpoint, nor with what its module's import mends."""
    rows = [row for row in report.document["verdicts"] if row["patch"] == patch]
    assert [row["verdict"] for row in rows] == ["inconclusive"] * 2


def test_one_patch_is_timed_on_the_model_that_it_concerns(folder):
    quick = ["--batch=1", "--rounds=8", "--processes=2", "--tokens=2", "--prompt-tokens=2"]
    found = Report.of(start_stopgap(folder, "bench", "--json", "-t0.32.2", "-prouting", *quick))
    bench = found.document["bench"]
    assert (found.status, bench["patch"], bench["settings"]["arch"]) == (0, "routing", "lfm2_moe")
    assert {row["side"] for row in bench["measurements"]} == {"0.32.2 stock", "0.32.2 patched"}
