"""apply(), status() and revert() on the real library."""

import gc
import importlib
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import mlx.core as mx
import mlx_lm
import pytest

import mlx_stopgap
from mlx_stopgap import PatchError, PatchWarning, apply, revert, status
from mlx_stopgap._core.catalog import PATCHES
from mlx_stopgap._core.hooks import Hook
from stopgap_harness.kit.http.in_process import InProcessServer
from stopgap_harness.kit.processors import always
from stopgap_harness.served_model.folder import write_model

generate = importlib.import_module("mlx_lm.generate")
importlib.import_module("mlx_lm.server")

ALIGNMENT, SLOTS, XTC, STOP = (
    "batch-row-alignment",
    "empty-processor-slots",
    "xtc-row-threshold",
    "stop-match-sequence",
)


def applied(decisions):
    """Of the four patches that these tests switch."""
    return {each.id for each in decisions if each.applied} & {ALIGNMENT, SLOTS, XTC, STOP}


def reason(patch):
    return {decision.id: decision.reason for decision in status()}[patch]


def snapshot():
    """The identity of every attribute of mlx-lm's loaded modules and their classes."""
    owners = [module for name, module in sys.modules.items() if name.startswith("mlx_lm")]
    found = {}
    for owner in owners:
        for name, value in vars(owner).items():
            found[id(owner), name] = id(value)
            if isinstance(value, type) and value.__module__.startswith("mlx_lm"):
                owners += [value] if value not in owners else []
    return found


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_apply_is_idempotent_and_revert_restores_everything():
    stock = snapshot()
    first, patched = apply(), snapshot()
    assert patched != stock
    assert (apply(), status(), snapshot()) == (first, first, patched)
    assert mlx_lm.__version__ in reason(XTC)
    assert reason("seed-frozen").startswith(f"mlx {mx.__version__} is")

    assert applied(revert()) == applied(revert()) == set()
    assert snapshot() == stock
    assert apply() == first


@pytest.mark.on(">=0.32")
def test_an_unaffected_release_is_untouched():
    stock = snapshot()
    assert applied(apply([ALIGNMENT, SLOTS, XTC])) == set()
    assert snapshot() == stock
    assert reason(XTC) == f"mlx-lm {mlx_lm.__version__} is outside >=0.24.0,<0.32.0"


@pytest.mark.on("==0.31.3")
def test_switching_off(monkeypatch):
    assert applied(apply(only=XTC)) == {XTC}
    assert applied(apply(disable=[XTC])) == {ALIGNMENT, SLOTS}
    assert applied(apply()) == {ALIGNMENT, SLOTS}
    assert applied(apply(XTC)) == {ALIGNMENT, SLOTS, XTC}
    monkeypatch.setenv("MLX_STOPGAP_DISABLE", f"{SLOTS}, {XTC}")
    assert applied(apply(force=XTC)) == {ALIGNMENT}
    assert reason(XTC) == "switched off by MLX_STOPGAP_DISABLE"
    assert applied(apply(disable="all")) == set()


@pytest.mark.on("==0.32.2")
def test_forcing(monkeypatch):
    assert applied(apply(force=[XTC])) == {XTC, STOP}
    monkeypatch.setenv("MLX_STOPGAP_FORCE", SLOTS)
    assert applied(apply()) == {SLOTS, XTC, STOP}
    assert reason(SLOTS) == "forced by MLX_STOPGAP_FORCE"
    assert applied(revert(XTC)) == {SLOTS, STOP}


def kinds(decisions):
    return {PATCHES[each.id].kind for each in decisions if each.applied}


def test_a_kind_stands_for_its_patches_and_keeps_their_gates(monkeypatch):
    gated = {each for each in apply() if each.applied and PATCHES[each.id].kind == "crash"}
    assert kinds(revert("crash")) == {"wrong", "protocol"}
    assert kinds(apply(disable="crash,wrong")) == kinds(apply()) == {"protocol"}
    monkeypatch.setenv("MLX_STOPGAP_DISABLE", "protocol")
    assert {each for each in apply(only="crash") if each.applied} == gated
    with pytest.raises(ValueError, match="nearest is 'crash'"):
        apply("crashes")


@pytest.mark.on("==0.32.2")
def test_a_kind_insists_only_when_it_is_forced(monkeypatch):
    monkeypatch.delattr(generate.GenerationBatch, "next")
    with pytest.warns(PatchWarning, match=STOP):
        assert kinds(apply("protocol")) == {"protocol"}
    with pytest.raises(PatchError, match=STOP):
        apply(force="protocol")


def test_the_limit_on_concurrency_leaves_the_options_alone_and_is_reverted(tmp_path):
    def alive(kind):
        return [each for each in gc.get_objects() if type(each) is kind]

    apply("server-flag-limits")
    classes = generate.BatchGenerator, sys.modules["mlx_lm.server"].ResponseGenerator
    earlier = [each for kind in classes for each in alive(kind)]
    server = InProcessServer(["--model", str(write_model(tmp_path)), "--decode-concurrency=2"])
    try:
        server.receive(server.send("completions", {"prompt": "b", "max_tokens": 1}))
        batch, generator = (each for kind in classes for each in alive(kind) if each not in earlier)
        assert (batch.completion_batch_size, generator.cli_args.prompt_concurrency) == (2, 8)
        revert()
        assert (batch.completion_batch_size, batch.prefill_batch_size) == (8, 8)
    finally:
        server.close()


def test_a_mistyped_id_names_the_nearest_and_changes_nothing(monkeypatch):
    monkeypatch.setenv("MLX_STOPGAP_DISABLE", "xtc-row-treshold")
    with pytest.raises(ValueError, match=f"MLX_STOPGAP_DISABLE.*nearest is '{XTC}'"):
        apply()
    assert applied(status()) == set()


@pytest.mark.on("==0.32.2")
def test_a_patch_that_fails_halfway_leaves_nothing(monkeypatch):
    monkeypatch.delattr(generate.GenerationBatch, "next")  # The last thing that it needs.
    before = snapshot()
    with pytest.warns(PatchWarning, match=STOP):
        assert applied(apply()) == set()
    revert([each.id for each in status() if each.id != STOP])
    with pytest.raises(PatchError, match=STOP):
        apply(only=STOP)
    assert snapshot() == before
    assert "cannot be installed" in reason(STOP)


@pytest.mark.on("==0.30.7")
def test_forcing_a_patch_onto_code_that_is_not_there_raises():
    with pytest.raises(PatchError, match="GenerationBatch"):
        apply(force=ALIGNMENT)
    assert applied(status()) == {XTC}


@pytest.mark.on("==0.31.3")
def test_revert_keeps_a_later_patch_of_someone_else(engine, counter):
    stock = generate.GenerationBatch.filter
    apply()
    ours = generate.GenerationBatch.filter
    theirs = generate.GenerationBatch.filter = lambda batch, keep: ours(batch, keep)
    try:
        revert()
        used = engine()
        used.run(counter.request(2))
        assert used.run(counter.request(3, sampler=always(7))).tokens == (7, 8, 9)  # As on stock.
        assert generate.GenerationBatch.filter is theirs
    finally:
        generate.GenerationBatch.filter = stock


IMPORT = "from mlx_lm.sample_utils import apply_xtc as alias"
APPLY = "import mlx_stopgap; mlx_stopgap.apply()"
COUNT_REMOVED = """
import mlx.core as mx
rows = mx.log(mx.array([[.4, .3, .2, .06, .04], [.5, .11, .3, .05, .04]]))
print(mx.isinf(alias(rows, 1.0, 0.1, [])[0]).sum().item())
"""


@pytest.mark.on("==0.31.3")
@pytest.mark.parametrize(
    ("steps", "removed"),
    [
        ([IMPORT, APPLY], "2"),
        ([APPLY, IMPORT], "2"),
        ([APPLY, IMPORT, "mlx_stopgap.revert()"], "3"),
    ],
)
def test_the_order_of_imports_does_not_matter(steps, removed):
    assert python("-c", "\n".join([*steps, COUNT_REMOVED])).stdout.strip() == removed


@pytest.mark.on("==0.31.3")
def test_the_launcher(tmp_path):
    (tmp_path / "mine.py").write_text(
        f"{IMPORT}\n{COUNT_REMOVED}\nimport sys\nsys.exit(sys.argv[1])"
    )
    mine = python("-m", "mlx_stopgap", "mine", "--flag", cwd=tmp_path)
    assert (mine.stdout, mine.returncode) == ("2\n", 1)
    assert mine.stderr.endswith("--flag\n")

    server = python("-m", "mlx_stopgap", "mlx_lm.server", "--help")
    assert server.returncode == 0 and "--port" in server.stdout and XTC in server.stderr

    missing = python("-m", "mlx_stopgap", "no.such.module")
    assert missing.returncode == 2 and "no module named 'no.such.module'" in missing.stderr


IS_PATCHED = "hasattr(server.APIHandler.do_POST, '__wrapped__')"


@pytest.mark.on("==0.32.2")
@pytest.mark.parametrize(("between", "printed"), [("", "True"), ("mlx_stopgap.revert()", "False")])
def test_the_server_is_patched_only_once_it_is_imported(between, printed):
    steps = ["import mlx_stopgap; mlx_stopgap.apply('crash')", APPLY]
    steps += ["import sys; assert 'mlx_lm.server' not in sys.modules", between]
    done = python("-c", "\n".join([*steps, "from mlx_lm import server", f"print({IS_PATCHED})"]))
    assert (done.stdout.strip(), done.stderr) == (printed, "")


ANOTHER_HOOK = """
import sys
class Hook:
    def find_spec(self, *arguments):
        others = (each.find_spec(*arguments) for each in sys.meta_path if each is not self)
        return next(filter(None, others), None)
sys.meta_path.insert(0, Hook())
"""


@pytest.mark.on("==0.32.2")
@pytest.mark.parametrize("steps", [[APPLY, ANOTHER_HOOK], [ANOTHER_HOOK, APPLY]])
def test_waiting_for_the_server_gets_on_with_another_import_hook(steps):
    done = python("-c", "\n".join([*steps, "from mlx_lm import server", f"print({IS_PATCHED})"]))
    assert done.stdout.strip() == "True", done.stderr[-300:]


def wrappers_alive():
    gc.collect()
    return sum(isinstance(each, Hook) for each in gc.get_objects())


def test_rounds_of_apply_and_revert_leave_no_wrapper_in_any_order():
    stock, before, ids = snapshot(), wrappers_alive(), [each.id for each in status()]
    chance = random.Random(mlx_lm.__version__)  # Each release has orders of its own.
    for _ in range(3):
        apply()
        for id in chance.sample(ids, len(ids)):
            revert(id)
        assert snapshot() == stock
    # An earlier test's idle server may be inside a wrapper, where it waits for a request.
    deadline = time.monotonic() + 10
    while wrappers_alive() > before and time.monotonic() < deadline:
        time.sleep(0.1)
    assert wrappers_alive() <= before


def test_each_upstream_method_is_wrapped_once_however_many_patches_use_it():
    server = importlib.import_module("mlx_lm.server")
    methods = [(server.APIHandler, "handle_completion"), (server.ResponseGenerator, "_tokenize")]
    stock = [getattr(*each) for each in methods]
    apply()
    assert [getattr(*each).__wrapped__ for each in methods] == stock


@pytest.mark.on("==0.31.3")
def test_a_vendored_copy_mends_under_any_name(tmp_path):
    shutil.copytree(Path(mlx_stopgap.__file__).parent, tmp_path / "myserver/_vendor/mends")
    steps = ["from myserver._vendor import mends; mends.apply()", IMPORT, COUNT_REMOVED]
    steps += ["from mlx_lm import server", f"print({IS_PATCHED})"]
    steps += ["from myserver._vendor.mends._core.catalog import PATCHES"]
    steps += ["print([id for id, patch in PATCHES.items() if patch.probe()])"]
    alone = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = python("-W", "error::RuntimeWarning", "-c", "\n".join(steps), env=alone)
    assert done.stdout.split() == ["2", "True", "[]"], done.stderr
