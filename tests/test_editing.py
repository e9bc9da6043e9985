"""`init` and `new` add to a user's pyproject.toml, and must leave all else as it is."""

import json
import os
import re
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import start_stopgap
from stopgap_harness.cli import main
from stopgap_harness.errors import UsageError
from stopgap_harness.project import editing
from stopgap_harness.project.editing import add_entries

SETTINGS = {"targets": ["0.31.3"], "target_requirements": {"0.31.3": ["mlx>=0.32"]}}
ENTRIES = [
    {"id": "a", "replaces": ["mlx_lm.generate:GenerationBatch.filter"] * 3},
    {"id": "b", "install": "m:f", "arguments": {"text": 'a "b"\n# c\\', "größe": 0.5}},
]
OLD_ENTRY = '[[tool.stopgap.patch]]\nid = "old"\nreplaces = "mlx_lm.utils:load"'
SCRIPT = 'run = """\n# Build it.\n[ -d dist ] && \\\n  echo [tool.stopgap]\n"""\n'
PATCHING = "import mlx.core as mx\n\ndef install_eval():\n    mx.eval = print\n"


def check_added(file, before):
    file.write_bytes(before.encode())
    add_entries(file, SETTINGS, ENTRIES)
    after = file.read_bytes().decode()
    old, new = (tomllib.loads(t.removeprefix("\ufeff"), parse_float=repr) for t in (before, after))
    ours = old.setdefault("tool", {}).setdefault("stopgap", {})
    entries = json.loads(json.dumps(ENTRIES), parse_float=repr)
    ours |= SETTINGS | ours | {"patch": ours.get("patch", []) + entries}
    assert new == old
    remaining = iter(after)
    assert all(character in remaining for character in before), "something was not only inserted"
    for comment in re.findall(r"# note \d+\r?(?:\n|$)", before):
        assert comment in after
    return after


@pytest.mark.parametrize(
    "before",
    [
        "",
        "# Only a comment.",
        OLD_ENTRY,
        '[tool]\nstopgap = { pythonpath = ["src"] }\n',
        "[tool]\nstopgap = {}",
        'tool = { uv = { package = true }, stopgap.patch = [{ id = "old" }] }',
        '[tool]\nstopgap.pythonpath = ["src"]\nuv.package = true\n',
        'tool.stopgap.pythonpath = "src"\ntool.uv.package = true\n[project]\nname = "x"\n',
        "[tool.uv]\npackage = true\n[build-system]\nrequires = []\n[tool.ruff]\nfix = true\n",
        '[tool.stopgap]\npatch = [\n  { id = "old" }, # note 1\n]\n',
        '[tool.stopgap.target_requirements]\n"0.32.2" = []\n',
        f"{OLD_ENTRY}\n[project]\n[tool.stopgap.patch.arguments]\nx = nan\n",
        f"[tool.tasks]\n{SCRIPT}",
        "\ufeff[ \"tool\" . 'stopgap' ] # note 1\r\ntargets = []\r\n",
    ],
)
def test_a_layout_that_people_write(tmp_path, before):
    check_added(tmp_path / "pyproject.toml", before)


@pytest.mark.parametrize(("usual", "odd"), [("\n", "\r\n"), ("\r\n", "\n")])
def test_each_line_keeps_its_ending_and_ours_get_the_usual_one(tmp_path, usual, odd):
    before = f"[project]{usual}a = 1{odd}b = 2{usual}c = 3{usual}"
    endings = re.findall("\r?\n", check_added(tmp_path / "pyproject.toml", before))
    assert endings[1] == odd and endings.count(odd) == 1


def test_comments_stay_with_what_they_speak_of(tmp_path):
    above = "# Licence.\n\n[tool.black]\nx = 1\n# y = 2\n"
    below = "\n# Our patches.\n" + OLD_ENTRY + "\n# tests = []\n"
    last = "\n# How it is built.\n[build-system]\n"
    after = check_added(tmp_path / "pyproject.toml", above + below + last)
    assert (
        after.startswith(f"{above}\n[tool.stopgap]\n") and below in after and after.endswith(last)
    )


VALUES = st.sampled_from(
    [
        *("1", "-inf", "nan", "true", "1979-05-27 07:32:00Z", "[]", "{}", "''", '""'),
        *('"a # b"', r'"\\"', r'"\"]"', "'C:\\'", '"""a\n[tool.stopgap]\n# b"""""', "'''\n]'''''"),
        *('[ # note 0\n  [1], { a = "}" },\n]', "{ a.b = [1, 2], 'c=' = {} }", SCRIPT[6:-1]),
    ]
)
OTHERS = st.dictionaries(st.sampled_from(["a", "b-c", "d.e", "patch", "é"]), VALUES, max_size=3)
OURS = st.fixed_dictionaries(
    {},
    optional={
        "targets": st.just('["0.32.2"]'),
        "pythonpath": st.just("'src'"),
        "target_requirements": st.just({">=0.32": "[]"}),
        "patch": st.lists(st.just({"id": '"old"', "arguments": {"n": "1"}}), max_size=2),
    },
)
TOOLS = st.fixed_dictionaries({}, optional={"uv": OTHERS, "stopgap": OURS, "ruff": OTHERS})
DOCUMENTS = st.fixed_dictionaries({}, optional={"project": OTHERS, "tool": TOOLS, "z": OTHERS})


def laid_out(document, chance):
    """Each table by a header, by dotted keys or in braces, and the headers in any order."""

    def dotted(keys):
        quoted = (
            k if k.isalpha() and k.isascii() and chance.random() < 0.8 else f'"{k}"' for k in keys
        )
        return chance.choice([".", " . "]).join(quoted)

    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{dotted([k])} = {inline(v)}" for k, v in value.items()) + "}"
        return f"[{', '.join(map(inline, value))}]" if isinstance(value, list) else value

    def fill(lines, table, path, header):
        for key, value in table.items():
            keys, form = (*path, key), chance.choice(["header", "header", "dotted", "inline"])
            if isinstance(value, dict) and form == "header":
                blocks.append(inner := [f"[{dotted(keys)}]"])
                fill(inner, value, keys, len(keys))
                if len(inner) == 1 and chance.random() < 0.7:
                    inner.clear()
            elif isinstance(value, dict) and form == "dotted":
                fill(lines, value, keys, header)
            elif isinstance(value, list) and form != "inline":
                for each in value:
                    pairs = (f"{k} = {inline(v)}" for k, v in each.items())
                    blocks.append([f"[[{dotted(keys)}]]", *pairs])
            else:
                lines.append(f"{dotted(keys[header:])} = {inline(value)}")

    top, blocks = [], []
    fill(top, document, (), 0)
    chance.shuffle(blocks)
    text, usual = "", chance.choice(["\n", "\r\n"])
    for number, line in enumerate(sum(blocks, top), start=1):
        note = f"# note {number}"
        shape = chance.choice(["{0}", "{0}", "  {0} {1}", "{1}\n{0}", "\n{0}\n{1}\n"])
        text += shape.format(line, note).replace("\n", usual) + chance.choice([usual] * 9 + ["\n"])
    return chance.choice(["", "\ufeff"]) + chance.choice([text, text.rstrip()])


def is_toml(text):
    try:
        tomllib.loads(text.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError:
        return False  # Not every order of headers is allowed.
    return True


@settings(max_examples=400)
@given(st.builds(laid_out, DOCUMENTS, st.randoms(use_true_random=True)).filter(is_toml))
def test_no_generated_layout_is_refused_damaged_or_loses_anything(tmp_path_factory, before):
    check_added(tmp_path_factory.getbasetemp() / f"generated-{os.getpid()}.toml", before)


@pytest.mark.parametrize("listed", ['"a.py"', '["a.py"]', '[\n  "a.py", # Mine.\n]'])
def test_scenarios_are_added_to(tmp_path, listed):
    (file := tmp_path / "pyproject.toml").write_text(f"[tool.stopgap]\nscenarios = {listed}\n")
    add_entries(file, {"scenarios": ["more"]}, ENTRIES)
    assert tomllib.loads(file.read_text())["tool"]["stopgap"]["scenarios"] == ["a.py", "more"]
    assert file.read_text().count("Mine") == listed.count("Mine")


def test_an_edit_that_would_change_another_key_is_not_written(tmp_path, monkeypatch):
    (file := tmp_path / "pyproject.toml").write_text(before := "[tool.uv]\npackage = true\n")
    monkeypatch.setattr(editing.Layout, "gap_before", lambda layout, _: layout.lines[0].end)
    with pytest.raises(UsageError, match="would change what it says"):
        add_entries(file, {}, ENTRIES)
    assert file.read_text() == before


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        (OLD_ENTRY.replace("[[", "[").replace("]]", "]"), "double brackets"),
        ("#" * 999_990, "limit of 1 MB"),
    ],
    ids=["single brackets", "too large"],
)
def test_what_cannot_be_added_is_printed_and_the_file_stays(tmp_path, capsys, before, cause):
    (file := tmp_path / "pyproject.toml").write_text(before)
    (tmp_path / "mine.py").write_text(PATCHING)
    assert main(["init", "--config", str(file)]) == 2
    printed, said = capsys.readouterr()
    assert file.read_text() == before and cause in said
    assert tomllib.loads(printed)["tool"]["stopgap"]["patch"][0]["install"] == "mine:install_eval"


def test_several_at_once_add_each_entry_once(tmp_path):
    (file := tmp_path / "pyproject.toml").write_text('[project]\nname = "mine"\n')
    (tmp_path / "mine.py").write_text(PATCHING)
    commands = [["init"], ["init"], ["init"], ["new", "one"], ["new", "two"]]
    processes = [start_stopgap(tmp_path, *each) for each in commands]
    assert [(each.communicate(), each.returncode)[1] for each in processes] == [0] * 5
    entries = tomllib.loads(file.read_text())["tool"]["stopgap"]["patch"]
    installers = [each["install"] for each in entries]
    assert sorted(installers) == ["mine:install_eval", "patch_one:install", "patch_two:install"]
