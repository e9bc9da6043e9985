"""`upgrade`, `init` and `run` in a project's own environment."""

import pytest

from helpers import Report, files_in, needs, start_stopgap, uv_lock
from histories import Repository
from stopgap_harness.dependencies.pythons import python_for
from stopgap_harness.dependencies.reading import read_project
from stopgap_harness.errors import OutsideTrouble
from stopgap_harness.project.config import load_project

OLD, NEW = "0.31.3", "0.32.2"
ID = "prompt-processing-batch-extend"
USES_IT = {"shop/__init__.py": "", "shop/engine.py": "import mlx_lm"}
RESEEDS = "import mlx.core as mx\ndef reseed():\n    mx.random.state[0] = mx.random.key(1)"
SLOTS = """
from mlx_lm.generate import PromptProcessingBatch as Batch

def install():
    original = Batch.extend

    def extend(self, batch):
        original(self, batch)
        self.logits_processors = [slot or [] for slot in self.logits_processors]

    Batch.extend = extend
"""


def upgrade(folder, *arguments):
    out = ("--out", folder.parent / "reports")
    return Report.of(start_stopgap(folder, "upgrade", "--json", "--no-models", *out, *arguments))


def bump(folder, before, after, files=USES_IT, settings=""):
    files_in(folder, files)
    Repository(folder).change("Pin", "pyproject.toml", needs(*before) + settings)
    files_in(folder, {"pyproject.toml": needs(*after) + settings})
    return upgrade(folder, "--base", "HEAD")


def causes(report):
    return [(each["seen"], each["cause"], each["places"]) for each in report.document["todo"]]


def test_a_bump_of_transformers_that_breaks_the_import(tmp_path):
    pins = ([f"mlx-lm=={OLD}", f"transformers=={each}"] for each in ("5.12.1", "5.13.0"))
    report = bump(tmp_path / "shop", *pins)
    ((seen, cause, _),) = causes(report)
    assert (report.status, seen) == (1, "ran") and cause.startswith("AttributeError")
    assert report.document["moved"]["transformers"] == ["5.12.1", "5.13.0"]
    assert "mlx-lm" not in report.document["moved"]


def test_a_harmless_bump_of_transformers(tmp_path):
    pins = ([f"mlx-lm=={OLD}", f"transformers=={each}"] for each in ("5.12.0", "5.12.1"))
    report = bump(tmp_path / "shop", *pins)
    assert (report.status, causes(report), report.document["project"]["modules"]) == (0, [], 1)
    assert not list((tmp_path / "shop").rglob("__pycache__"))


def test_a_package_with_no_init_file_is_imported_only_if_the_project_declares_it(tmp_path):
    uses = "from mlx_lm.generate import SequenceStateMachine"
    scripts = '[project.scripts]\nserve = "tools.serve:main"\n'
    files = dict.fromkeys(["shop/engine.py", "tools/serve.py", "tools/once.py"], uses)
    files_in(tmp_path / "shop", files | {"pyproject.toml": needs(f"mlx-lm=={OLD}") + scripts})
    stopped = upgrade(tmp_path / "shop").document["project"]["stopped_importing"]
    assert sorted(stopped) == ["shop.engine", "tools.serve"]


def test_a_bump_of_something_else_ends_early(tmp_path):
    pins = ([f"mlx-lm=={OLD}", f"six=={each}"] for each in ("1.16.0", "1.17.0"))
    report = bump(tmp_path / "shop", *pins)
    assert (report.status, report.document["project"]) == (0, None)


def test_a_bump_of_mlx_that_breaks_a_listed_test_and_can_be_accepted(tmp_path):
    files = {
        "shop/__init__.py": "",
        "shop/seeds.py": RESEEDS,
        "test_seeds.py": "from shop.seeds import reseed\ndef test_it(): reseed()",
    }
    pins = [[f"mlx-lm=={OLD}", f"mlx=={each}"] for each in ("0.32.0", "0.32.1")]
    settings = '[tool.stopgap]\ntests = "test_seeds.py"\n'
    report = bump(tmp_path / "shop", *pins, files, settings)
    (item,) = report.document["todo"]
    assert (report.status, item["seen"], item["places"]) == (1, "ran", ["shop/seeds.py:3"])

    accepting = f'{needs(*pins[1])}{settings}accept = "{item["id"]}"'
    files_in(tmp_path / "shop", {"pyproject.toml": accepting})
    assert upgrade(tmp_path / "shop", "--base", "HEAD").status == 0


def test_a_workspace_whose_lock_is_at_the_root_with_the_source_as_it_was(tmp_path):
    """The member `six` is no package of the index, and the project asks for its own version."""
    root, sources = tmp_path / "root", "[tool.uv.sources]\nsix = {workspace = true}\n"
    check = "from importlib.metadata import version\nassert version('shop') == '1.2' and six.OURS"
    files = {
        "app/shop/__init__.py": "",
        "app/shop/engine.py": f"import mlx_lm, six\n{check}",
        "lib/pyproject.toml": needs(name="six"),
        "lib/src/six.py": "OURS = True",
        "pyproject.toml": '[tool.uv.workspace]\nmembers = ["app", "lib"]',
    }
    files_in(root, files | {"app/pyproject.toml": needs(f"mlx-lm=={OLD}", "six") + sources})
    uv_lock(root)
    Repository(root).change("Pin", "app/pyproject.toml", needs("mlx-lm", "six") + sources)
    files_in(root, {"app/pyproject.toml": needs(f"mlx-lm=={NEW}", "six") + sources})
    uv_lock(root)
    gone = "from mlx_lm.generate import (\n    SequenceStateMachine,\n)"
    files_in(
        root, {"app/pyproject.toml": needs("mlx-lm", "six") + sources, "app/shop/engine.py": gone}
    )

    report = upgrade(root / "app", "--base", "HEAD")

    ((seen, cause, places),) = causes(report)
    assert (seen, places[0]) == ("ran", "shop/engine.py:1") and "SequenceStateMachine" in cause
    assert (report.document["moved"]["mlx-lm"], report.document["unchecked"]) == ([OLD, NEW], [])


def test_a_fork_is_where_the_project_starts(tmp_path):
    fork = Repository(tmp_path / "fork")
    fork.edit_release(OLD, "mlx_lm/utils.py", "\ndef load(", "\nONLY_HERE = 1\ndef load(")
    pins = f"mlx-lm @ git+{fork.folder.as_uri()}@{fork.commits['Start']}", "mlx==0.32.0"
    files = {"pyproject.toml": needs(*pins), "shop/slots.py": SLOTS, "shop/__init__.py": ""}
    shop = files_in(tmp_path / "shop", files | {"shop/a.py": "from mlx_lm.utils import ONLY_HERE"})

    report = upgrade(shop)

    blocker, gone = causes(report)[:2]
    assert blocker == ("resolver", "the project needs mlx==0.32.0", ["pyproject.toml:7"])
    assert (gone[0], gone[2]) == ("ran", ["shop/a.py:1"]) and "ONLY_HERE" in gone[1]
    assert [(each["patch"], each["advice"]) for each in report.document["advice"]] == [(ID, "drop")]
    assert (shop / "pyproject.toml").read_text() == needs(*pins)

    assert start_stopgap(shop, "init").wait() == 0 and load_project(shop).targets == ()
    report = Report.of(start_stopgap(shop, "run", "--json"))
    assert [each["id"] for each in report.document["targets"]] == [fork.commits["Start"], NEW]
    assert report.document["advice"][0]["advice"] == "drop"
    assert report.document["targets"][1]["upstream"][ID]["since"] == fork.commits["Start"]


def test_the_projects_python_runs_it_and_reads_it(tmp_path):
    source = "type Pair[T] = tuple[T, T]\ndef stop[T](x: T):\n"
    source += "    from mlx_lm.generate import SequenceStateMachine"
    files = {"pyproject.toml": needs(f"mlx-lm=={OLD}", python="==3.13.*"), "shop/engine.py": source}
    shop = files_in(tmp_path / "shop", USES_IT | files)
    try:
        python_for(read_project(shop))
    except OutsideTrouble:
        pytest.skip("Python 3.13 is not installed")
    report = upgrade(shop)
    assert causes(report) == [
        ("read", "mlx_lm.generate.SequenceStateMachine is gone", ["shop/engine.py:3"])
    ]
    assert {each["python"][:4] for each in report.document["targets"]} == {"3.13"}
    assert (report.document["unchecked"], report.document["project"]["modules"]) == ([], 1)


def test_a_bump_that_the_lock_does_not_have_yet_and_a_line_that_nobody_has_accepted(tmp_path):
    unpacks = "from mlx_lm.models.cache import KVCache\ndef f(c: KVCache):\n    k, v = c.state\n"
    shop = files_in(tmp_path / "shop", {"pyproject.toml": needs(f"mlx-lm=={OLD}")})
    uv_lock(shop)
    Repository(shop).change("Pin", "caches.py", unpacks)
    files_in(shop, {"pyproject.toml": needs(f"mlx-lm=={NEW}")})
    report = upgrade(shop, "--base", "HEAD")
    assert (report.status, report.document["to"]) == (1, NEW)
    assert "update your lock" in report.document["unchecked"][0]

    accept = f'[tool.stopgap]\naccept = "{report.document["todo"][0]["id"]}"'
    files_in(shop, {"pyproject.toml": needs(f"mlx-lm=={NEW}") + accept})
    assert upgrade(shop, "--base", "HEAD").status == 0
    files_in(shop, {"caches.py": unpacks + "    a, b = c.state\n"})
    assert upgrade(shop, "--base", "HEAD").status == 1
