"""Where a patch of the server cannot do right, it does as stock does."""

import pytest

import mlx_stopgap
from stopgap_harness.kit.http.failures import NoReply, Refused
from stopgap_harness.kit.http.reciter import Reciter
from stopgap_harness.kit.http.routes import CHAT, COMPLETION
from stopgap_harness.kit.models import reciting
from stopgap_harness.served_model.folder import write_model

pytestmark = pytest.mark.on("==0.31.3", "==0.32.2")


@pytest.fixture
def server():
    mlx_stopgap.apply()
    yield (server := Reciter(files={"config.json": {"second_cache": "recurrent"}}))
    server.close()


@pytest.mark.parametrize("route", [COMPLETION, CHAT])
@pytest.mark.parametrize("count", [0, 1])
def test_a_number_for_logprobs_stays_refused(server, route, count):
    with pytest.raises(Refused, match="logprobs") as refusal:
        server.say("ok", route, logprobs=count)
    assert refusal.value.status == 400


@pytest.mark.parametrize("has_served", [False, True])
@pytest.mark.parametrize("field", ["draft_model", "model"])
def test_a_request_that_fails_by_its_own_choice_leaves_health_alone(
    server, tmp_path, field, has_served
):
    # A recurrent cache cannot take a draft back, and with that RoPE no model runs.
    folder = write_model(tmp_path, rope_traditional="neither" if field == "model" else False)
    if has_served:
        server.say("ok")
    with pytest.raises(Refused) as refusal:
        server.say("ok", **{field: str(folder)})
    assert refusal.value.status == 500
    assert [server.server.health() for _ in range(3)] == [200] * 3


def test_a_forward_pass_that_exits_is_a_failed_step(server, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises((NoReply, Refused), match="SystemExit"):
        patch.setattr(reciting, "_remember", lambda *_: exit(1))
        server.say("ok")
    assert server.say("ok").text == "ok"
