"""`init` and `upstream`, which both go by source alone."""

import json
import shutil

import pytest

from stopgap_harness.adoption.settings import current_releases, own_mlx
from stopgap_harness.audit.api import Api
from stopgap_harness.cli import main
from stopgap_harness.errors import UsageError
from stopgap_harness.project.config import load_project
from stopgap_harness.records.runs import Target
from stopgap_harness.running.replaced_code import _change
from stopgap_harness.targets import sources

OLD, NEW = "0.31.3", "0.32.2"
FILTER = "mlx_lm.generate:GenerationBatch.filter"
SERVER = """
import sys
import mlx.core as mx
from mlx_lm.generate import GenerationBatch

raise SystemExit("this must not be imported")

def replacement(*args): ...

GenerationBatch.filter = replacement
GenerationBatch._is_patched = True

def install_eval():
    mx.eval = replacement

def install_linear():
    import mlx.nn as nn
    linear = nn.Linear
    linear.__call__ = replacement

def _wrap(cls):
    setattr(cls, "extend", replacement)

def install_extend():
    _wrap(GenerationBatch)

def uninstall_extend():
    GenerationBatch.extend = replacement

def register():
    sys.modules["mlx_lm.models.mine"] = sys

def install_chunks(generator, budget):
    generator._next = replacement
    generator.prefill_step_size = budget

def install_hooks(batch_gen, hooks):
    batch_gen._next = replacement

def serve(generator, hooks):
    install_linear()
    install_eval(), install_extend(), install_chunks(generator, 64), install_hooks(generator, hooks)
"""


def project_with(folder, text):
    (folder / "pyproject.toml").write_text(text)
    return folder / "pyproject.toml"


def test_init_reads_each_kind_of_patch_and_adds_nothing_twice(tmp_path, capsys):
    config = project_with(tmp_path, '[project]\ndependencies = ["mlx-lm>=0.31.3,<0.32"]\n')
    (tmp_path / "server.py").write_text(SERVER)
    (tmp_path / "test_server.py").write_text(SERVER)
    assert main(["init", "--config", str(config)]) == 0
    project, written = load_project(config), config.read_text()
    step = "mlx_lm.generate:BatchGenerator._next"
    assert [
        (p.install, *p.replaces, p.takes, p.arguments) for p in project.catalog.own().patches
    ] == [
        ("server", FILTER, None, {}),
        ("server:install_eval", "mlx.core:eval", None, {}),
        ("server:install_linear", "mlx.nn:Linear.__call__", None, {}),
        ("server:install_extend", "mlx_lm.generate:GenerationBatch.extend", None, {}),
        ("server:register", "mlx_lm.models.mine", None, {}),
        ("server:install_chunks", step, "generator", {"budget": 64}),
        (None, step, None, {}),
    ]
    said = capsys.readouterr().out
    assert said.count("nothing in the project calls") == 1 and "calls server.py:register" in said
    assert project.targets == (OLD, NEW)
    assert main(["init", "--config", str(config)]) == 0 and config.read_text() == written


LATE = """
import mlx.core as mx

def install(model, kind):
    import jsonschema, optional_extra
    model.__call__ = lambda *inputs: mx.zeros(1)

if __name__ == "__main__":
    install(object(), "for a self-check")
"""
SPEECH = "import mlx_audio\ndef install(model):\n    model.sample = lambda logits: 0\n"


def test_init_takes_no_arguments_from_a_self_check_and_no_model_of_another_library(tmp_path):
    config = project_with(tmp_path, '[project]\ndependencies = ["mlx-lm==0.31.3"]\n')
    (tmp_path / "late.py").write_text(LATE)
    (tmp_path / "speech.py").write_text(SPEECH)
    assert main(["init", "--config", str(config)]) == 0
    (patch,) = load_project(config).catalog.own().patches
    assert (patch.install, patch.symptom) == (None, "In late.py:install.")


@pytest.mark.parametrize(("listed", "added"), [("jsonschema", ("jsonschema",)), ("six", ())])
def test_init_adds_the_dependencies_for_one_that_is_imported_late(tmp_path, listed, added):
    config = project_with(tmp_path, f'[project]\ndependencies = ["mlx-lm==0.31.3", "{listed}"]\n')
    (tmp_path / "late.py").write_text(LATE.replace("kind)", "kind=None)"))
    assert main(["init", "--config", str(config)]) == 0
    assert load_project(config).requirements == added


def test_the_projects_own_mlx_is_used_where_it_rules_out_ours(tmp_path):
    project_with(tmp_path, '[project]\ndependencies = ["mlx-lm>=0.31.3,<0.32", "mlx>=0.32.1"]\n')
    assert current_releases(tmp_path) == [OLD]
    assert (own_mlx(tmp_path, OLD), own_mlx(tmp_path, NEW)) == ({OLD: ["mlx>=0.32.1"]}, {})


def entries_for(folder, **modules):
    config = project_with(folder, '[project]\ndependencies = ["mlx-lm==0.31.3"]\n[tool.stopgap]')
    for name, code in modules.items():
        (folder / f"{name}.py").write_text(code)
    assert main(["init", "--config", str(config)]) == 0
    return load_project(config).catalog.own().patches


@pytest.mark.parametrize(
    ("code", "is_patch"),
    [
        ("parts = [mlx_lm.__version__]\nparts.append('x')", False),
        ("parts = {mlx_lm.__version__}\nparts.add('x')", False),
        ("parts = [MODEL_REMAPPING]\nparts.pop()", False),
        ("parts = [MODEL_REMAPPING, 1]\nparts[1] = 2", False),
        ("parts = mlx_lm.__version__\nparts = [parts]\nparts.extend('x')", False),
        ("MODEL_REMAPPING.update(mine='llama')", True),
        ("for table in [MODEL_REMAPPING]:\n    table['mine'] = 'llama'", True),
    ],
)
def test_to_change_a_list_is_no_patch_of_what_it_holds(tmp_path, capsys, code, is_patch):
    imports = "import mlx_lm\nfrom mlx_lm.utils import MODEL_REMAPPING\n"
    assert bool(entries_for(tmp_path, mine=imports + code)) == is_patch
    capsys.readouterr()
    main(["audit", str(tmp_path), OLD, NEW, "--json"])
    uses = [each["use"] for each in json.loads(capsys.readouterr().out)["findings"]]
    assert ("patch" in uses) == is_patch


CLASSES = """
from typing import Protocol
from mlx_lm.generate import BatchGenerator as Theirs

class Own:
    def _next(self): return []

class BatchGenerator(Own): ...

class Like(Protocol):
    def _next(self): ...
"""
TAKING = """
from typing import TYPE_CHECKING, Any, Optional
import mlx.core as mx, mlx_lm, classes

if TYPE_CHECKING:
    import mlx_vlm
    from classes import BatchGenerator, Like, Own, Theirs

def install(batch_gen: {}):
    batch_gen._next = lambda: batch_gen.only_in_their_class
"""


@pytest.mark.parametrize(
    ("annotation", "takes"),
    [
        *((each, []) for each in ("classes.Own", "'Own'", "Optional['Own']", "'BatchGenerator'")),
        ("'mlx_vlm.generate.BatchGenerator | None'", []),
        *((each, ["generator"]) for each in ("Any", "'Theirs'", "'Like'", "'Own | Theirs'")),
    ],
)
def test_an_installer_for_another_class_gets_no_entry(tmp_path, annotation, takes):
    entries = entries_for(tmp_path, classes=CLASSES, mine=TAKING.format(annotation))
    assert [each.takes for each in entries] == takes


def test_a_stored_entry_for_another_class_is_not_called_harmful(tmp_path, capsys):
    (tmp_path / "classes.py").write_text(CLASSES)
    (tmp_path / "mine.py").write_text(TAKING.format("'Own'"))
    entry = '[[tool.stopgap.patch]]\nid = "a"\ninstall = "mine:install"\ntakes = "generator"'
    words = ["--config", str(project_with(tmp_path, entry)), "--out", str(tmp_path), "--json"]
    assert main(["run", "-t", NEW, *words]) == 3
    (verdict,) = json.loads(capsys.readouterr().out)["verdicts"]
    assert verdict["verdict"] == "inconclusive" and "takes a classes.Own" in verdict["reason"]


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("", "install: is missing"),
        (f'replaces = "{FILTER}"\ntakes = "model"', "no use without it"),
        ('install = "mine:install"\ntakes = "cache"', "'generator' or 'model'"),
        ('install = "mine"\ntakes = "model"', "can be called"),
        ('install = "mine:install"\narguments = [1]', "must be a table"),
        ('install = "mine:install"\narguments = { day = 2020-01-01 }', "no date"),
    ],
)
def test_a_wrong_entry_is_refused(tmp_path, entry, complaint):
    (tmp_path / "mine.py").write_text("def install(): ...")
    with pytest.raises(UsageError, match=complaint):
        load_project(project_with(tmp_path, f'[[tool.stopgap.patch]]\nid = "a"\n{entry}\n'))


def test_a_plain_run_says_what_upstream_did_under_each_of_the_projects_patches(tmp_path, capsys):
    names = {
        "changed": FILTER,
        "unchanged": "mlx_lm.models.activations:swiglu",
        "gone": "mlx_lm.generate:SequenceStateMachine",
        "absent": "mlx_lm.generate:BatchGenerator._step",
        "shipped": "mlx_lm.models.muse_glimmer",
    }
    entries = [
        f'[[tool.stopgap.patch]]\nid = "{id}"\nreplaces = "{n}"\n' for id, n in names.items()
    ]
    config, out = project_with(tmp_path, "".join(entries)), tmp_path / "out"
    assert main(["run", "--config", str(config), "-t", NEW, "-t", OLD, "--out", str(out)]) == 0
    assert f"upstream: gone in {NEW}: SequenceStateMachine" in capsys.readouterr().out
    assert main(["report", str(out), "--json"]) == 0
    verdicts = json.loads(capsys.readouterr().out)["verdicts"]
    assert {(v["patch"], v["target"], v["upstream"], v["verdict"]) for v in verdicts} == {
        (id, target, state, "inconclusive")
        for id in names
        for target, state in ((OLD, None), (NEW, id))
    }
    assert (
        f"+++ {NEW} mlx_lm.generate.GenerationBatch.filter" in next(out.rglob("*.md")).read_text()
    )


@pytest.mark.parametrize(
    ("name", "file", "before", "after", "state"),
    [
        ("models.llama:MLP.__call__", "models/activations", "silu(gate)", "relu(gate)", "changed"),
        (
            "models.llama:Model.__call__",
            "models/activations",
            "silu(gate)",
            "relu(gate)",
            "changed",
        ),
        ("models.llama:Attention.__call__", "models/activations", "silu(", "relu(", "unchanged"),
        ("models.llama:MLP.__call__", "models/llama", "x) -> mx.array:", "x):  # Hm.", "unchanged"),
        ("utils:MODEL_REMAPPING", "utils", "REMAPPING.get(", "REMAPPING.pop(", "changed"),
    ],
)
def test_callees_and_readers_count_and_comments_do_not(tmp_path, name, file, before, after, state):
    stock = sources.of_release(OLD)
    shutil.copytree(stock / "mlx_lm", tmp_path / "mlx_lm", ignore=shutil.ignore_patterns("*.pyc"))
    edited = tmp_path / f"mlx_lm/{file}.py"
    assert before in edited.read_text()
    edited.write_text(edited.read_text().replace(before, after))
    old, new = (Target(id, OLD, "cpu", "linux", ()) for id in ("old", "new"))
    change = _change([f"mlx_lm.{name}"], old, new, {"old": Api(stock), "new": Api(tmp_path)})
    assert change.state == state and (after in change.diff) == (state == "changed")


def test_nothing_is_claimed_of_a_model_of_unknown_class():
    old, new = (Target(id, id, "cpu", "linux", ()) for id in (OLD, NEW))
    apis = {id: Api(sources.of_release(id)) for id in (OLD, NEW)}
    assert _change(["mlx_lm.models"], old, new, apis) is None


@pytest.mark.parametrize(("copied", "advice"), [(OLD, "update"), (NEW, "check")])
def test_a_copy_of_code_that_upstream_has_changed_is_to_be_updated(
    tmp_path, monkeypatch, capsys, copied, advice
):
    api = Api(sources.of_release(copied))
    function = "\n".join(api.source(api.find("mlx_lm.sample_utils.apply_xtc")))
    (tmp_path / "mine.py").write_text(f"{function}\nsample_utils.apply_xtc = apply_xtc\n")
    entry = 'id = "xtc"\nreplaces = "mlx_lm.sample_utils:apply_xtc"\n'
    (tmp_path / "pyproject.toml").write_text(f"[tool.stopgap]\n[[tool.stopgap.patch]]\n{entry}")
    monkeypatch.chdir(tmp_path)

    main(["upgrade", OLD, NEW, "-p", "xtc", "--no-models", "--json"])

    (row,) = json.loads(capsys.readouterr().out)["advice"]
    assert (row["patch"], row["advice"]) == ("xtc", advice)
    assert ("mine.py:2 is a copy" in row["because"]) == (advice == "update")
