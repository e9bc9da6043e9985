"""`stopgap audit`, from 0.31.3 to 0.32.2 unless a test makes its own two trees."""

import os
from textwrap import dedent

import pytest

from helpers import Report, start_stopgap
from stopgap_harness.audit.accepting import by_cause
from stopgap_harness.audit.api import Api
from stopgap_harness.audit.survey import audit
from stopgap_harness.audit.wording import cause_of
from stopgap_harness.targets import sources
from stopgap_harness.upgrading.todo import joined, ran

pytestmark = pytest.mark.xdist_group("audit")  # One process, so that its fixtures are made once.

FILTER = ("mlx_lm.generate.GenerationBatch.filter", "patch", "body")
GONE = ("mlx_lm.generate.SequenceStateMachine", "import", "removed")
GET = "import importlib\ng = importlib.import_module('mlx_lm.generate')\n"


@pytest.fixture(scope="module")
def releases():
    return [Api(sources.of_release(release)) for release in ("0.31.3", "0.32.2")]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
    return folder


def found(result):
    return {(each.symbol, each.use, each.change) for each in result.findings}


@pytest.mark.parametrize(
    ("code", "finding"),
    [
        ("from mlx_lm.generate import GenerationBatch as B\nB.filter = f", FILTER),
        ("import mlx_lm.generate\nmlx_lm.generate.GenerationBatch.filter = f", FILTER),
        (GET + "setattr(getattr(g, 'GenerationBatch', None), 'filter', f)", FILTER),
        (GET + "for name in ('filter', 'x'):\n setattr(g.GenerationBatch, name, f)", FILTER),
        (GET + "def on(cls, name): setattr(cls, name, f)\non(g.GenerationBatch, 'filter')", FILTER),
        (GET + "def get(): return g\ndef go(): get().GenerationBatch.filter = f", FILTER),
        ("import sys\nsys.modules['mlx_lm.generate'].GenerationBatch.filter = f", FILTER),
        (
            GET + "def get(n): return importlib.import_module(n)\n"
            "get('mlx_lm.generate').GenerationBatch.filter = f",
            FILTER,
        ),
        (
            GET + "importlib.import_module('mlx_lm' + '.generate').GenerationBatch.filter = f",
            FILTER,
        ),
        (GET + "importlib.import_module('.generate', 'mlx_lm').GenerationBatch.filter = f", FILTER),
        (GET + "def cls(): return g.GenerationBatch\ncls().filter = f", FILTER),
        (GET + "for c, n, f in [(g.GenerationBatch, 'filter', f)]: setattr(c, n, f)", FILTER),
        (GET + "class B(g.GenerationBatch): filter = f", (FILTER[0], "subclass", "body")),
        ("from mlx_lm.generate import *\nGenerationBatch.filter = f", FILTER),
        ("from unittest import mock\nmock.patch('mlx_lm.generate.GenerationBatch.filter')", FILTER),
        (
            "def a():\n global B\n from mlx_lm.generate import GenerationBatch as B\n"
            "def b(): B.filter = f",
            FILTER,
        ),
        (
            "def f():\n try:\n  from mlx_lm.generate import SequenceStateMachine\n except: pass",
            GONE,
        ),
        (
            "from mlx_lm.generate import BatchKVCache",  # Only ever re-exported there.
            ("mlx_lm.generate.BatchKVCache", "import", "removed"),
        ),
        ("from mlx_lm import load", ("mlx_lm.load", "import", "signature")),
        (
            "from mlx_lm.models import cache\nclass C(cache.KVCache): pass\n"
            "class D(C):\n def from_state(cls): pass",  # KVCache inherits it.
            ("mlx_lm.models.cache.KVCache.from_state", "subclass", "signature"),
        ),
        (
            "import sys\nsys.modules.setdefault('mlx_lm.models.muse_glimmer', m)",
            ("mlx_lm.models.muse_glimmer", "inject", "added"),
        ),
        (
            "from mlx_lm.utils import MODEL_REMAPPING as M\nM.update(a='b')",
            ("mlx_lm.utils.MODEL_REMAPPING", "patch", "body"),
        ),
    ],
)
def test_ways_to_use_mlx_lm(tmp_path, releases, code, finding):
    assert finding in found(audit(write(tmp_path, {"a.py": code}), *releases, False))


@pytest.mark.parametrize(
    "code",
    [
        GET + "def f(g): g.GenerationBatch.filter = 1",
        GET + "g.PromptProcessingBatch.extend(a, b)",
        GET + "g.GenerationBatch._my_flag = True",
        GET + "batch = g.BatchGenerator(m)\nbatch.max_tokens = 3",
        "import sys\nsys.modules['mlx_lm.models.my_own'] = m",
    ],
)
def test_what_only_looks_like_a_patch(tmp_path, releases, code):
    result = audit(write(tmp_path, {"a.py": code}), *releases, False)
    assert not [each for each in result.findings if each.use in ("patch", "inject")]


@pytest.mark.parametrize(
    "code",
    [
        GET + "from helpers import swap\nswap(g.GenerationBatch, 'filter', f)",
        GET + "importlib.import_module('mlx_lm.models.' + name)",
        "import sys\nsys.modules['mlx_lm.models.%s' % name] = m",
        "import wrapt\nwrapt.wrap_function_wrapper('mlx_lm.generate', 'generate_step', f)",
    ],
)
def test_what_cannot_be_followed_is_listed(tmp_path, releases, code):
    result = audit(write(tmp_path, {"a.py": code}), *releases, False)
    assert [each.line for each in result.unresolved] == [len(code.splitlines())]


def test_names_are_followed_through_the_projects_own_modules(tmp_path, releases):
    files = {
        "app/__init__.py": "from .z_compat import Batch",
        "app/a.py": "from app import Batch\nBatch.filter = f",
        "app/b.py": "from . import z_compat\n\nz_compat.Batch.filter = f",
        "app/no_init/c.py": "from .d import Batch\nBatch.filter = f",
        "app/no_init/d.py": "from ..z_compat import Batch",
        "app/z_compat.py": "from mlx_lm.generate import GenerationBatch as Batch",
    }
    result = audit(write(tmp_path, files), *releases, False)
    places = {(each.file, each.line) for each in result.findings if each.use == "patch"}
    assert places == {("app/a.py", 2), ("app/b.py", 3), ("app/no_init/c.py", 2)}


@pytest.mark.parametrize(
    ("new", "change"),
    [
        ('def f(a: int, *, b: str = "") -> int:\n """Doc."""\n x: int = a  # So.\n return x', None),
        ("def f(a, *, b='x'):\n x = a\n return x", "signature"),
        ("def f(a, b=''):\n x = a\n return x", "signature"),
        ("def f(a, *, b=''):\n x = a + 1\n return x", "body"),
        ("@cache\ndef f(a, *, b=''):\n x = a\n return x", "body"),
        ("from .moved import f", None),
        ("", "removed"),
    ],
)
def test_what_counts_as_a_change(tmp_path, new, change):
    old = "def f(a, *, b=''):\n x = a\n return x"
    write(tmp_path, {"1/mlx_lm/m.py": old, "2/mlx_lm/m.py": new, "2/mlx_lm/moved.py": old})
    write(tmp_path, {"mine.py": "from mlx_lm.m import f"})
    result = audit(tmp_path / "mine.py", Api(tmp_path / "1"), Api(tmp_path / "2"), False)
    assert [each.change for each in result.findings] == [change] * bool(change)


def test_the_command_on_a_messy_project(tmp_path):
    gone = "from mlx_lm.generate import SequenceStateMachine\n"
    folder = write(
        tmp_path / "the café",
        {
            "a_patch.py": GET + "g.GenerationBatch.filter = f\nraise SystemExit",
            "bom.py": b"\xef\xbb\xbf\r\n" + gone.encode(),
            "latin.py": b"# coding: latin-1\n# caf\xe9\n" + gone.encode(),
            "computed.py": GET + "setattr(g, name, f)\nimportlib.import_module(f'mlx_lm.{name}')",
            "broken.py": "def (",
            "huge.py": "#" * 2_000_001,
            "env/pyvenv.cfg": "",
            "env/lib/theirs.py": gone,
        },
    )
    (folder / "loop").symlink_to(folder)
    (folder / "self.py").symlink_to("self.py")
    os.mkfifo(folder / "pipe.py")

    report = Report.of(start_stopgap(tmp_path, "audit", folder, "0.31.3", "0.32.2", "--json"))

    findings = [(each["file"], each["line"]) for each in report.document["findings"]]
    assert (report.status, findings) == (1, [("bom.py", 2), ("latin.py", 3), ("a_patch.py", 3)])
    assert [each["line"] for each in report.document["unresolved"]] == [3, 4]
    unparsed = {each["file"]: each["why"] for each in report.document["unparsed"]}
    assert unparsed.keys() == {"broken.py", "huge.py", "pipe.py", "self.py"}
    assert "over the limit" in unparsed["huge.py"]
    text, _ = start_stopgap(
        folder, "audit", "a_patch.py", "0.31.3", "0.32.2", "--diff"
    ).communicate()
    assert "a_patch.py:3: patches" in text and "-        if any(self.samplers):" in text


@pytest.mark.parametrize(("files", "status"), [({"a.py": ""}, 0), ({"a.py": "("}, 3), ({}, 2)])
def test_exit_status_without_findings(tmp_path, files, status):
    assert start_stopgap(write(tmp_path, files), "audit", ".", "0.31.3", "0.32.2").wait() == status


BATCHES = "BatchGenerator, GenerationBatch, PromptProcessingBatch"
USES = "from mlx_lm import load\nfrom mlx_lm.generate import *\nfrom mlx_lm.models.cache import *\n"


@pytest.mark.parametrize(
    ("code", "symbol", "severity"),
    [
        ("g = BatchGenerator(m)\ng.insert(p, state_machines=s)", "insert", "breaks"),
        ("g = BatchGenerator(m)\ng.insert(p, max_tokens=s)", "insert", "compatible"),
        (
            "class S:\n def go(self): self.g.insert(p, state_machines=s)\n"
            " def __init__(self): self.g: 'BatchGenerator | None' = None",
            "insert",
            "breaks",
        ),
        ("BatchGenerator(m)\ndef f(any): any.insert(p, state_machines=s)", "insert", "review"),
        ("def f(c: Optional[KVCache]): return c.meta_state", "meta_state", "breaks"),
        ("def f(c):\n if isinstance(c, KVCache): return c.meta_state", "meta_state", "breaks"),
        ("def f(c: KVCache):\n if hasattr(c, 'meta_state'): c.meta_state", "meta_state", "review"),
        ("class C(KVCache):\n def f(self): return super().meta_state", "meta_state", "breaks"),
        ("def f(b): b.state_machines\nGenerationBatch.filter = f", "state_machines", "breaks"),
        ("def f(b): pass\nGenerationBatch.filter = f", "filter", "review"),
        ("k, v = KVCache().state", "state", "breaks"),
        ("c = KVCache()\ndef f(any): k, v = any.state", "state", "review"),
        ("try: SequenceStateMachine.match\nexcept AttributeError: pass", "match", "review"),
        ("load('a')", "load", "compatible"),
    ],
)
def test_severity(tmp_path, releases, code, symbol, severity):
    result = audit(write(tmp_path, {"a.py": USES + code}), *releases, False)
    named = [each for each in result.findings if each.symbol.endswith(f".{symbol}")]
    assert named[0].severity == severity


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("def f(c): return hasattr(c, 'meta_state')", ["meta_state"]),
        ("def f(c):\n for a in c.state: a.nbytes", ["state"]),
        ("def f(c):\n held = c.state\n return held[0].shape", ["state"]),
        ("def f(c):\n held = c.state\n if held:\n  k, v = held", ["state"]),
        ("def f(job, key):\n held = job.state\n return held[key], held['a'], other[0]", []),
        ("def f(c): return getattr(c, 'state', ())[1]", ["state"]),
        ("def f(g): getattr(g, '_generation_batch', None).state_machines", ["state_machines"]),
        (
            "def f(b): b.Response(1, 2, 3, 4, current_state=5, **more)",
            ["Response"],
        ),
        ("def f(c, app): mx.eval([c.state]); app.state.x; app.state['x']; app.match(c)", []),
        ("def f(d): d.add_token(1)", []),
    ],
)
def test_objects_of_unknown_type_in_a_file_that_imports_nothing(tmp_path, releases, code, names):
    write(tmp_path, {"b.py": code})
    assert not audit(tmp_path, *releases, False).findings  # It handles no such objects yet.
    write(tmp_path, {"a.py": USES + "import mlx_lm.tokenizer_utils"})
    found = [each for each in audit(tmp_path, *releases, False).findings if each.file == "b.py"]
    assert [(e.symbol.rpartition(".")[2], e.severity) for e in found] == [
        (name, "review") for name in names
    ]


@pytest.mark.parametrize(
    ("code", "listed"),
    [
        ("model, tokenizer = load(path)", []),
        ("for a in ArraysCache(2).state: pass", ["ArraysCache.state"]),
        ("c = ArraysCache(2)\nc[0] = x", []),
        ("BatchGenerator(m)._generation_batch.state_machines", ["GenerationBatch.state_machines"]),
        ("g = BatchGenerator(m)\nold = g._step\ng._step = f", ["BatchGenerator._step"]),
        ("BatchGenerator._advance = f", ["BatchGenerator._advance"]),
        ("g = BatchGenerator(m)\ng._mine = f\ng._mine()\ng._is_patched = True", []),
        (
            "def both(): return GenerationBatch, PromptProcessingBatch\n"
            "a, b = both()\na.extend = f",
            ["GenerationBatch.extend"],
        ),
        (
            "for a, b in [(GenerationBatch, PromptProcessingBatch)]: b.extend = f",
            ["PromptProcessingBatch.extend"],
        ),
    ],
)
def test_only_what_needs_a_look_is_listed(tmp_path, releases, code, listed):
    imports = USES.replace("generate import *", f"generate import {BATCHES}")
    found = audit(write(tmp_path, {"a.py": imports + code}), *releases, False).findings
    symbols = [each.symbol for each in found if each.severity != "compatible"]
    assert [".".join(each.split(".")[-2:]) for each in symbols] == listed


def test_the_stand_ins_of_tests_need_no_review(tmp_path, releases):
    code = USES + "GenerationBatch.filter = f\nfake.state = (1, 2)"
    result = audit(write(tmp_path, {"a.py": code, "test_a.py": code}), *releases, False)
    assert [each.file for each in result.findings if each.severity == "review"] == ["a.py"] * 2


def test_a_link_out_of_the_project_is_named_and_not_followed(tmp_path, releases):
    write(tmp_path, {"other/a.py": USES + "SequenceStateMachine", "mine/b.py": ""})
    (tmp_path / "mine/out").symlink_to("../other")
    (tmp_path / "mine/out.py").symlink_to("../other/a.py")
    result = audit(tmp_path / "mine", *releases, False)
    assert (result.findings, [each.file for each in result.unresolved]) == ([], ["out", "out.py"])


def test_an_accepted_finding_stays_so_when_it_moves_and_hides_no_other(tmp_path):
    code = USES + "GenerationBatch.filter = f\nSequenceStateMachine.match\n"
    write(tmp_path, {"src/a.py": code, "pyproject.toml": ""})
    accept, _ = start_stopgap(tmp_path, "audit", "src", "0.31.3", "0.32.2", "--ids").communicate()
    write(tmp_path, {"src/a.py": "\n\n" + code, "pyproject.toml": f"[tool.stopgap]\n{accept}"})
    assert start_stopgap(tmp_path, "audit", ".", "0.31.3", "0.32.2").wait() == 0

    write(tmp_path, {"src/a.py": code.replace("filter", "next")})
    report = Report.of(start_stopgap(tmp_path, "audit", ".", "0.31.3", "0.32.2", "--json"))
    assert (report.status, len(report.document["accepted"])) == (1, 1)
    assert [".filter " in each for each in report.document["stale"]] == [True]


def test_a_class_names_its_changed_members_and_compatible_uses_are_only_counted(tmp_path):
    write(tmp_path, {"a.py": USES + "class C(KVCache): pass"})
    text, _ = start_stopgap(tmp_path, "audit", ".", "0.31.3", "0.32.2").communicate()
    assert "meta_state" in text and "1 compatible" in text and "mlx_lm.load" not in text


NEXT = "from mlx_lm.generate import BatchGenerator\ndef step(generator: BatchGenerator):\n"
FLAG = "from mlx_lm import server\ndef install(given: {}):\n server._mine = {}"
STATES = "from mlx_lm.models.cache import ArraysCache, KVCache\ndef f(caches: list[ArraysCache]):\n"
QUANTIZED = "from mlx_lm.models.cache import QuantizedKVCache\nc = QuantizedKVCache()\n"
ARRAYS = "mlx_lm.models.cache.ArraysCache.state", "review"


@pytest.mark.parametrize(
    ("ends", "code", "expected"),
    [
        (
            "0.31.1 0.31.2",
            NEXT + " for r in generator.next(): pass",
            ("BatchGenerator.next", "review"),
        ),
        ("0.31.1 0.31.2", NEXT + " rs = generator.next()", ("BatchGenerator.next", "review")),
        ("0.31.1 0.31.2", NEXT + " generator.next()", None),
        ("0.31.1 0.31.2", NEXT + " BatchGenerator(m, stop_tokens=ids)", ("Generator", "review")),
        ("0.31.1 0.31.2", NEXT + " BatchGenerator(m, stop_tokens=[eos])", ("Generator", "review")),
        ("0.31.1 0.31.2", NEXT + " BatchGenerator(m, stop_tokens=[[t] for t in ids])", None),
        ("0.31.1 0.31.2", NEXT + " BatchGenerator(m, stop_tokens=None, sampler=s)", None),
        ("0.31.1 0.31.2", NEXT + " generator.insert(prompts, 5)", ("insert", "review")),
        ("0.31.1 0.31.2", NEXT + " generator.insert(prompts, max_tokens=[5] * n)", None),
        (
            "0.20.4 0.21.0",
            "import mlx_lm\nmlx_lm.generate(m, t, p, temp=0.5)",
            ("generate", "breaks"),
        ),
        ("0.20.4 0.21.0", "import mlx_lm\nmlx_lm.generate(m, t, p, max_tokens=5)", None),
        ("0.31.3 0.32.2", STATES + " for c in caches: c.state[0]", ARRAYS),
        ("0.31.3 0.32.2", STATES + " return [c.state[i] for i, c in enumerate(caches)]", ARRAYS),
        ("0.31.3 0.32.2", STATES + " caches[0].state[1]", ARRAYS),
        ("0.31.3 0.32.2", "import mlx_lm.models.nowhere", ("nowhere", "breaks")),
        ("0.31.3 0.32.2", "from mlx_lm.models.nowhere import Model", ("nowhere.Model", "breaks")),
        ("0.31.3 0.32.2", "try: import a\nexcept ImportError: import mlx_lm.nowhere", None),
        ("0.31.3 0.32.2", "from mlx_lm import utils\nutils._my_orig_load = utils.load", None),
        ("0.31.3 0.32.2", FLAG.format("str | None", "given"), None),
        ("0.31.3 0.32.2", FLAG.format("object", "given > 0"), None),
        ("0.31.3 0.32.2", FLAG.format("int", "counts").replace(":\n", ":\n counts = {}\n"), None),
        ("0.31.3 0.32.2", FLAG.format("int", "_mine\n _mine()"), None),
        ("0.31.3 0.32.2", FLAG.format("int", "_mine"), ("_mine", "review")),
        ("0.31.3 0.32.2", FLAG.format("object", "int(given)"), None),
        ("0.31.3 0.32.2", FLAG.format("Callable[[int], str]", "given"), ("_mine", "review")),
        ("0.31.3 0.32.2", "hook('mlx_lm.models.a')\nimport mlx_lm.models.a", None),
        ("0.31.3 0.32.2", QUANTIZED + "k = c.update_and_fetch(k, v)", None),
        ("0.31.3 0.32.2", "try: import mlx_lm.models.nowhere\nexcept ImportError: pass", None),
        (
            "0.31.3 0.32.2",
            "import sys\nsys.modules['mlx_lm.models.a'] = a\nimport mlx_lm.models.a",
            None,
        ),
    ],
)
def test_what_is_passed_on_held_in_a_list_or_in_neither_release(tmp_path, ends, code, expected):
    apis = (Api(sources.of_release(release)) for release in ends.split())
    findings = audit(write(tmp_path, {"a.py": code}), *apis, False).findings
    said = [(each.symbol, each.severity) for each in findings if each.severity != "compatible"]
    assert len(said) == bool(expected)
    assert all(name.endswith(expected[0]) and how == expected[1] for name, how in said)


def test_what_is_read_from_a_name_that_is_gone_joins_the_error_that_names_it(tmp_path):
    code = "from mlx_lm.models.cache import KVCache\n\nKVCache.meta_state.fget"
    apis = (Api(sources.of_release(release)) for release in ("0.31.3", "0.32.2"))
    findings = audit(write(tmp_path, {"a.py": code}), *apis, False).findings
    raised = ran("AttributeError: 'KVCache' has no attribute 'meta_state'", "it stops", ["a.py:9"])
    (item,) = joined([raised], findings)
    assert item.places == ("a.py:9", "a.py:3")


def test_one_name_that_two_modules_offer_is_one_cause(tmp_path):
    code = "".join(
        f"from mlx_lm.{module} import SequenceStateMachine\n" for module in ("server", "generate")
    )
    apis = (Api(sources.of_release(release)) for release in ("0.31.3", "0.32.2"))
    (group,) = by_cause(audit(write(tmp_path, {"a.py": code}), *apis, False).findings).values()
    assert [each.line for each in group] == [1, 2] and cause_of(group).endswith("is gone")
