"""`stopgap run -t URL` and `stopgap model`."""

import socket
import subprocess

import pytest

from helpers import Report, start_stopgap, wait_until
from stopgap_harness.targets.environments import Environment
from stopgap_harness.targets.servers import parse_url
from toy_server import toy_server

BUDGET = "server-thinking-budget-order"
KEY = "sk-" + "s3cr3t" * 8


def run(folder, url, *arguments, **variables):
    return Report.of(start_stopgap(folder, "run", "--json", "-t", url, *arguments, **variables))


def outcomes(report):
    return {row["scenario"]: row["outcome"] for row in report.document["results"]}


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_real_server_that_the_user_started(tmp_path, port):
    model = tmp_path / "the café"
    assert start_stopgap(tmp_path, "model", model).wait() == 0
    command = [Environment("0.32.2").ensure(), "-m", "mlx_lm.server", "--model", model]
    server = subprocess.Popen([*command, "--port", str(port)], stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: listens(port))
        url = f"http://127.0.0.1:{port}/v1/"
        safe = run(tmp_path, url, "-s", "server-[ehlpsx]*")
        asked = run(tmp_path, url, "-s", "server-exact-cache-hit", "-s", "server-xtc-shift")
    finally:
        server.kill()
        server.wait()

    assert (safe.status, safe.document["verdicts"]) == (1, [])
    assert {row["arm"] for row in safe.document["results"]} == {"stock"}
    assert outcomes(safe)["server-processor-order"] == "holds"
    assert "observed 'cd xyz'" in safe.result("server-stop-retokenized")["detail"]
    assert "--may-crash" in safe.result("server-exact-cache-hit")["detail"]
    assert outcomes(asked) == {"server-exact-cache-hit": "violated", "server-xtc-shift": "error"}
    assert "the server is dead" in asked.result("server-exact-cache-hit")["detail"]
    text, _ = start_stopgap(tmp_path, "report").communicate()
    assert "server-exact-cache-hit  violated" in text


@pytest.mark.parametrize(
    ("flaw", "outcome", "tokens", "status"),
    [
        (None, "holds", 300, 0),
        ("loses budgets", "violated", 580, 1),
        ("streams no budgets", "violated", 580, 1),
        ("ignores budgets", "not_applicable", None, 0),
        ("refuses budgets", "not_applicable", None, 0),
    ],
)
def test_the_thinking_budget_field(tmp_path, flaw, outcome, tokens, status):
    with toy_server(flaw) as (url, _):
        report = run(tmp_path, url, "-s", "*thinking-budget*")
    for scenario in (BUDGET, "server-responses-thinking-budget"):
        result = report.result(scenario)
        assert (result["outcome"], result["metrics"].get("reasoning_tokens")) == (outcome, tokens)
    assert report.status == status
    if outcome == "not_applicable":
        assert ("refuses" in result["detail"]) == (flaw == "refuses budgets")


def test_the_responses_endpoint_is_checked_too(tmp_path):
    with toy_server("loses text and XTC") as (url, _):
        report = run(tmp_path, url, "-s", "server-responses-text", "-s", "server-responses-xtc")
    assert set(outcomes(report).values()) == {"violated"}
    assert "observed 'CAAA'" in report.result("server-responses-xtc")["detail"]


def test_a_server_without_a_feature_is_not_blamed_for_it(tmp_path):
    with toy_server() as (url, bodies):
        found = outcomes(run(tmp_path, url, "--may-crash", "-s", "server-[hlmprx]*"))
    held = {"server-held-back-text", "server-responses-text", "server-xtc-whole-numbers"}
    assert {id for id in found if found[id] != "not_applicable"} == held | {
        "server-responses-thinking-budget"
    }
    assert set(found.values()) == {"holds", "not_applicable"}
    assert {body["model"] for body in bodies} == {"toy"}


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("another model", "answered 'Hello!'"),
        ("not json", "not JSON"),
        ("cuts streams", "cut short"),
        ("limits its rate", "429"),
    ],
)
def test_a_bad_reply_is_an_error_and_never_a_violation(tmp_path, flaw, cause):
    with toy_server(flaw) as (url, _):
        report = run(tmp_path, url, "--may-crash", "-s", "server-stop-*", "-s", "*-cache-hit")
    assert (report.status, set(outcomes(report).values())) == (3, {"error"})
    assert all(cause in row["detail"] for row in report.document["results"])


def test_an_unreachable_server(tmp_path, port):
    report = run(tmp_path, f"http://127.0.0.1:{port}", "--may-crash")
    assert (report.status, set(outcomes(report).values())) == (3, {"error"})
    assert "unreachable" in report.result(BUDGET)["detail"]


def test_a_server_that_hangs_is_named_as_hung(tmp_path):
    with toy_server("hangs") as (url, _):
        report = run(tmp_path, url, "-s", "server-survives-bad-request", "-s", "server-xtc-shift")
    assert outcomes(report) == {
        "server-survives-bad-request": "violated",
        "server-xtc-shift": "error",
    }
    assert all("the server is hung" in row["detail"] for row in report.document["results"])


def test_the_key_is_sent_and_is_written_nowhere(tmp_path):
    with toy_server("echoes the key", KEY) as (url, _):
        selection = ("-s", "server-stop-retokenized")
        echoed = run(tmp_path, url, *selection, STOPGAP_API_KEY=f"{KEY}\n")
        missing = run(tmp_path, url, *selection, OPENAI_API_KEY=KEY)
    assert "HTTP 400" in echoed.result(selection[1])["detail"]
    assert "STOPGAP_API_KEY" in missing.result(selection[1])["detail"]
    assert not [file for file in tmp_path.rglob("*.*") if "s3cr3t" in file.read_text()]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["-t", "http://me:s3cr3t@127.0.0.1:1"], "STOPGAP_API_KEY"),
        (["-t", "http://127.0.0.1:1/?key=s3cr3t"], "STOPGAP_API_KEY"),
        (["-t", "http://127.0.0.1:port"], "host or port"),
        (["-t", "http://"], "needs a host"),
        (["-t", "http://127.0.0.1:1", "-s", "sampler-order"], "only the HTTP ones"),
        (["-t", "http://127.0.0.1:1", "-s", "server-survives-*"], "--may-crash"),
        (["-t", "http://127.0.0.1:1", "--model", "toy"], "--served-model"),
        (["--served-model", "toy"], "URL"),
    ],
)
def test_a_wrong_call(tmp_path, arguments, named):
    process = start_stopgap(tmp_path, "run", *arguments)
    _, stderr = process.communicate()
    assert process.returncode == 2 and named in stderr and "s3cr3t" not in stderr


def test_spellings_of_a_url():
    spellings = ["http://localhost:1", " HTTP://localhost:1/", "http://localhost:1/v1/"]
    assert set(map(parse_url, spellings)) == {"http://localhost:1"}


def test_the_model_overwrites_only_itself(tmp_path):
    assert [start_stopgap(tmp_path, "model", "new").wait() for _ in range(2)] == [0, 0]
    (tmp_path / "config.json").write_text("{}")
    assert start_stopgap(tmp_path, "model", ".").wait() == 2
    assert (tmp_path / "config.json").read_text() == "{}"
