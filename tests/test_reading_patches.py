"""`init` and `upstream`, which both go by source alone."""

import json

import pytest

from stopgap_harness.audit.api import Api
from stopgap_harness.cli import main
from stopgap_harness.project.config import load_project
from stopgap_harness.project.sources import read_sources
from stopgap_harness.running.readers import is_unread, wraps_nothing
from stopgap_harness.running.replacements import parameters_lacked, reads_as_a_feature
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
    assert project.targets == ()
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


WRAPS_WHAT_IS_GONE = """
from mlx_lm.generate import BatchGenerator

def install_chunks(generator: BatchGenerator, settings):
    from mlx_lm.generate import _left_pad_prompts
    original = generator._process_prompts

    def process(prompts):
        return original(_left_pad_prompts(prompts))

    generator._process_prompts = process

def is_legacy(generator):
    return hasattr(generator, "_process_prompts")
"""


def test_a_patch_that_wraps_what_no_target_has_is_dead_and_its_lines_are_only_counted(
    tmp_path, monkeypatch, capsys
):
    project_with(tmp_path, f'[project]\ndependencies = ["mlx-lm=={OLD}"]\n')
    (tmp_path / "chunks.py").write_text(WRAPS_WHAT_IS_GONE)
    monkeypatch.chdir(tmp_path)

    assert main(["upgrade", NEW, "--json"]) == 0

    answer = json.loads(capsys.readouterr().out)
    assert [(row["patch"], row["advice"]) for row in answer["advice"]] == [("chunks", "dead")]
    assert answer["todo"] == [] and answer["project"]["breaks"]


@pytest.mark.parametrize(
    ("lines", "is_dead"),
    [
        ("old = KVCache.spare; KVCache.spare = lambda self: old(self)", True),
        ("KVCache.spare = lambda self: 0", True),
        ("KVCache.spare = extras.spare", False),
        ("mine = extras.spare; KVCache.spare = mine", False),
        ("KVCache.spare = None\ndef undo(c): restore(c.spare); c.spare = None", False),
        ("KVCache.spare = None\ndef undo(c): restore(c.spare); c.spare = snapshot(c)", False),
    ],
)
def test_a_name_that_a_project_adds_for_its_own_use_is_not_dead(tmp_path, lines, is_dead):
    (tmp_path / "mine.py").write_text(f"def snapshot(c): ...\ndef install(): {lines}")
    found = ["mlx_lm.models.cache:KVCache.spare"], Api(sources.of_release(NEW))
    own = read_sources(tmp_path, [], [])
    assert bool(is_unread(*found, own) or wraps_nothing(*found, own)) is is_dead


def test_patches_with_one_reason_share_a_line_where_room_is_short(tmp_path, monkeypatch, capsys):
    project_with(tmp_path, f'[project]\ndependencies = ["mlx-lm=={OLD}"]\n')
    for number in range(8):
        (tmp_path / f"chunks{number}.py").write_text(WRAPS_WHAT_IS_GONE)
    monkeypatch.chdir(tmp_path)

    main(["upgrade", NEW])

    said = " ".join(capsys.readouterr().out.split())
    assert said.count("it wraps") == 1 and "and 7 like it: it wraps" in said


def test_init_names_no_patch_by_a_word_that_could_mean_any(tmp_path):
    config = project_with(tmp_path, f'[project]\ndependencies = ["mlx-lm=={OLD}"]\n')
    patch = "from mlx_lm import utils\ndef apply_utils_patch():\n    utils.load_config = mine"
    (tmp_path / "mine.py").write_text(f"def mine(path): ...\n{patch}")
    assert main(["init", "--config", str(config)]) == 0
    assert [each.id for each in load_project(config).catalog.own().patches] == ["load-config"]


def test_init_lists_a_patch_that_it_cannot_follow(tmp_path, capsys):
    config = project_with(tmp_path, f'[project]\ndependencies = ["mlx-lm=={OLD}"]\n')
    hook = "import mlx.core\ndef hook(layer):\n    cls = type(layer)\n    cls.__call__ = fast\n"
    (tmp_path / "hooks.py").write_text(hook)
    assert main(["init", "--config", str(config)]) == 0
    said = capsys.readouterr().out
    assert "hooks.py:4" in said and "no patch" not in said


AROUND_THE_SERVER = """
import logging
import mlx.core as mx
import mlx_lm.server as server
from settings import CONFIG

log = logging.getLogger()

def main():
    before = server.ResponseGenerator._serve_single

    def mine({taken}):
        {body}

    server.ResponseGenerator._serve_single = mine
"""
OPEN, PASSES_ON = "self, request, *rest", "return before(self, request, *rest)"


@pytest.mark.parametrize(
    ("taken", "body", "is_a_feature"),
    [
        (OPEN, f"CONFIG.note(request); {PASSES_ON}", True),
        (OPEN, "pass", True),
        (OPEN, f"log.info(len(request)); mx.synchronize(); {PASSES_ON}", False),  # As a fix does.
        (OPEN, "return CONFIG.serve(request)", False),  # It hides upstream's change.
        ("self, request", "CONFIG.note(request); return before(self, request)", False),
    ],
)
def test_a_wrapper_that_adds_the_projects_own_things_and_still_fits_reads_as_a_feature(
    tmp_path, taken, body, is_a_feature
):
    (tmp_path / "settings.py").write_text("CONFIG = None\n")
    (tmp_path / "serve.py").write_text(AROUND_THE_SERVER.format(taken=taken, body=body))
    old, new = (Api(sources.of_release(each)) for each in (OLD, NEW))
    name, own = "mlx_lm.server:ResponseGenerator._serve_single", read_sources(tmp_path, [], [])
    assert reads_as_a_feature(name, old, new, own) is is_a_feature


def test_such_a_wrapper_is_kept_and_upstreams_change_is_still_an_item(
    tmp_path, monkeypatch, capsys
):
    project_with(tmp_path, f'[project]\ndependencies = ["mlx-lm=={OLD}"]\n')
    (tmp_path / "settings.py").write_text("CONFIG = None\n")
    body = f"CONFIG.note(request); {PASSES_ON}"
    (tmp_path / "serve.py").write_text(AROUND_THE_SERVER.format(taken=OPEN, body=body))
    monkeypatch.chdir(tmp_path)

    main(["upgrade", NEW, "--json"])

    answer = json.loads(capsys.readouterr().out)
    assert [row["advice"] for row in answer["advice"]] == ["keep"]
    assert ["_serve_single" in item["cause"] for item in answer["todo"]] == [True]


LOADER = """
import mlx_lm.chat, mlx_lm.utils

def wrap(inner, store):
    def load_model(model_path, lazy=False, strict=True, model_config=None, {more}):
        return store.get(model_path) or inner(model_path, lazy, strict, model_config)
    return load_model

def main(store):
    mlx_lm.utils.load_model = wrap(mlx_lm.utils.load_model, store)
    mlx_lm.chat.input = store.read_line
"""


@pytest.mark.parametrize(
    ("more", "lacked"), [("get_model_classes=None", ["trust_remote_code"]), ("**more", [])]
)
def test_a_replacement_must_take_the_parameters_that_upstream_adds(tmp_path, more, lacked):
    (tmp_path / "loader.py").write_text(LOADER.format(more=more))
    old, new = (Api(sources.of_release(each)) for each in (OLD, NEW))
    name, own = "mlx_lm.utils:load_model", read_sources(tmp_path, [], [])
    assert parameters_lacked(name, old, new, own) == lacked
    assert reads_as_a_feature(name, old, new, own) is (not lacked)


def test_one_that_does_not_is_to_be_updated_and_a_shadowed_builtin_is_no_item(
    tmp_path, monkeypatch, capsys
):
    project_with(tmp_path, f'[project]\ndependencies = ["mlx-lm=={OLD}"]\n')
    (tmp_path / "loader.py").write_text(LOADER.format(more="get_model_classes=None"))
    monkeypatch.chdir(tmp_path)

    main(["upgrade", NEW, "--json"])

    answer = json.loads(capsys.readouterr().out)
    (row,) = answer["advice"]
    assert row["advice"] == "update" and "trust_remote_code" in row["because"]
    assert [item["cause"] for item in answer["todo"]] == [
        "mlx_lm.utils.load_model has a new signature"
    ]


NOT_MLX_LMS = """
from mlx_lm.server import ModelProvider, ThreadingHTTPServer

class SearchResult:
    common_prefix: int

def serve(family, found):
    ThreadingHTTPServer.address_family = family
    return found.common_prefix
"""


def test_what_is_not_mlx_lms_own_is_neither_a_patch_nor_a_finding(tmp_path, capsys):
    config = project_with(tmp_path, f'[project]\ndependencies = ["mlx-lm=={OLD}"]\n')
    (tmp_path / "serve.py").write_text(NOT_MLX_LMS)
    assert main(["init", "--config", str(config)]) == 0
    assert "no patch" in capsys.readouterr().out
    assert main(["audit", str(tmp_path), "0.30.7", NEW]) == 0
