"""`upgrade --serve`, on servers of our own that run the real mlx-lm."""

import shutil
import sys

import pytest

from helpers import ROOT, Report, files_in, is_running, needs, start_stopgap
from stopgap_harness.running.serving import Place, Seen
from stopgap_harness.upgrading.differences import Difference, differences
from stopgap_harness.upgrading.effects import items_of

OLD, NEW = "0.31.3", "0.32.2"
SCRIPTS = '[project.scripts]\nlittle = "little_server:main"\n'


def upgrade(folder, file, command, *more, settings=""):
    text = f'{needs(f"mlx-lm=={OLD}")}{SCRIPTS}[tool.stopgap]\nmodels = "llama"\n{settings}'
    files_in(folder, {"pyproject.toml": text})
    if file:
        shutil.copy(ROOT / "tests/served" / file, folder)
    serve = ["--serve", command] if command else []
    return Report.of(start_stopgap(folder, "upgrade", "--json", "--no-models", *serve, *more))


def test_a_cache_that_switches_itself_off_and_an_error_that_is_caught(tmp_path):
    report = upgrade(tmp_path, "little_server.py", "little {model} {port}")

    caught, lost = (each for each in report.document["todo"] if each["seen"] == "ran")
    assert lost["cause"] == "mlx_lm.models.cache.KVCache.meta_state is gone"
    assert lost["effect"].startswith("a repeated prompt is processed anew: 6")
    assert (lost["places"][0], caught["places"][0]) == (
        "little_server.py:18",
        "little_server.py:24",
    )
    assert caught["cause"].startswith("TypeError") and caught["effect"].endswith("and caught")
    assert report.status == 1
    assert not any(map(is_running, (tmp_path / "pids").read_text().split()))
    assert not list(tmp_path.rglob("__pycache__"))


def test_patches_are_judged_where_they_live(tmp_path):
    report = upgrade(tmp_path, "launcher.py", "python launcher.py --model {model} --port {port}")

    advice = {row["replaces"][0]: row for row in report.document["advice"]}
    assert {name: row["advice"] for name, row in advice.items()} == {
        "mlx_lm.generate:GenerationBatch.filter": "drop",
        "mlx_lm.sample_utils:make_sampler": "dead",
    }
    assert "mlx_lm/server.py" in advice["mlx_lm.sample_utils:make_sampler"]["because"]
    assert report.document["todo"] == []


def test_a_server_that_does_not_start_gives_no_answer_and_its_log(tmp_path):
    report = upgrade(tmp_path, None, """python -c 'exit("no licence on {port}")' """)
    assert report.status == 3 and "no licence on" in report.document["unchecked"][0]


def test_a_server_with_no_model_in_its_command_is_asked_for_ours_by_name(tmp_path):
    report = upgrade(tmp_path, None, "python -m mlx_lm.server --port {port}")
    assert (report.status, report.document["unchecked"]) == (0, [])


GUARDED = """
from mlx_lm import server

def do_POST(self, original=server.APIHandler.do_POST):
    return self.send_error(401) if {refuses} else original(self)

def main():
    server.APIHandler.do_POST = do_POST
    server.main()

main()
"""


@pytest.mark.parametrize("refuses", ["'Authorization' in self.headers", True])
def test_a_server_gets_no_made_up_key_and_one_that_never_serves_blames_no_patch(tmp_path, refuses):
    (tmp_path / "guarded.py").write_text(GUARDED.format(refuses=refuses))
    report = upgrade(tmp_path, None, "python guarded.py --model {model} --port {port}")
    assert [each for each in report.document["todo"] if each["seen"] == "ran"] == []
    assert "update" not in [row["advice"] for row in report.document["advice"]]
    assert bool(report.document["unchecked"]) is (refuses is True)


CANNOT_LOAD = """
import http.server, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        is_known = b"tiny-" in self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(500 if is_known else 404)

http.server.HTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
"""


def test_a_first_request_fails_by_the_name_that_the_server_knows(tmp_path):
    (tmp_path / "broken.py").write_text(CANNOT_LOAD)
    report = upgrade(tmp_path, None, "python broken.py {model} {port}")
    assert "a first request failed: HTTP 500" in report.document["unchecked"][0]


@pytest.mark.skipif(sys.platform != "linux", reason="it ties a socket to a device")
def test_a_server_that_listens_beyond_loopback_is_ended(tmp_path):
    listens = "import os, socket, time\nprint(os.getpid(), file=open('pids', 'a'), flush=True)\n"
    # Tied to the loopback device, so that nothing outside can reach it.
    listens += (
        "s = socket.socket()\ns.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b'lo')\n"
    )
    listens += "s.bind(('0.0.0.0', 0))\ns.listen()\ntime.sleep(600)"
    report = upgrade(files_in(tmp_path, {"open.py": listens}), None, "python open.py {port}")
    assert report.status == 2 and "listens on 0.0.0.0" in report.document["error"]
    assert not any(map(is_running, (tmp_path / "pids").read_text().split()))


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("serve", "needs {port}"),
        ("cd a && serve {port}", "no shell"),
        ("'serve {port}", "quotation"),
    ],
)
def test_a_wrong_command_is_refused(tmp_path, command, said):
    for given in ((command,), (None,)):
        report = upgrade(
            tmp_path, None, *given, settings="" if given[0] else f'serve = "{command}"'
        )
        assert report.status == 2 and said in report.document["error"]


def test_a_test_that_still_passes_is_watched(tmp_path):
    test = "from little_server import cache, describe, mx\ndef test_it():\n"
    test += "    (layer := cache.KVCache()).update_and_fetch(*[mx.ones((1, 1, 1, 1))] * 2)\n"
    files_in(tmp_path, {"test_it.py": f"{test}    describe([layer])"})
    report = upgrade(tmp_path, "little_server.py", None, settings='tests = "test_it.py"')
    caught = report.document["todo"][0]
    assert (caught["seen"], caught["places"][0]) == ("ran", "little_server.py:24")


def seen(reply="a", fed=10, raised=False):
    result = {"requests": [["a request", {}]], "answer": [{"text": reply}], "broken": {}}
    run = Seen(results={"greedy": result})
    run.fed["a request"] = fed
    run.raised |= {("a.py",): ("ValueError: no", Place("a.py", 1, "f"))} if raised else {}
    return run


@pytest.mark.parametrize(
    ("olds", "news", "effects"),
    [
        ([seen(), seen()], [seen("b"), seen("b")], ["a request gets another reply"]),
        ([seen(), seen("c")], [seen("b"), seen("b")], []),
        ([seen(), seen()], [seen(raised=True), seen()], []),
        ([seen(), seen(fed=600)], [seen(fed=600), seen(fed=600)], []),
        ([seen(), seen()], [seen(fed=13), seen(fed=13)], []),
    ],
)
def test_what_differs_between_like_runs_is_no_finding(olds, news, effects):
    assert [each.effect for each in items_of(differences(olds, news), "your server")] == effects


def test_only_the_same_kind_of_change_in_the_stock_server_excuses_one():
    def reply(at, words, option=None):
        return Difference("reply", ("a session", at), words, option=option)

    stocks = reply(1, "it gets another reply", "logit_bias")
    assert reply(2, "another gets another reply", "logit_bias").is_like(stocks)
    assert not reply(2, "another gets another reply").is_like(stocks)
    assert not reply(1, "a bias does not act on every token", "logit_bias").is_like(stocks)


def test_of_several_causes_each_effect_gets_the_likeliest_and_says_so():
    def at(kind, name):
        return Difference(kind, ("a.py", "f", name), name, Place("a.py", len(name), "f"))

    found = [at("raised", "an error"), at("asked", "early"), at("asked", "late")]
    found += [Difference("reply", (), "it gets another reply"), Difference("tokens", (), "anew")]
    assert {each.cause: each.effect for each in items_of(found, "your server")} == {
        "an error": "it is raised in your server, and caught",
        "early": "it gets another reply, most likely for this reason",
        "late": "anew, most likely for this reason",
    }
