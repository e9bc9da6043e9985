"""Starts a project's server, and sends it each session. A result is an `Observation`, with the
`requests` that were sent. If the server does not start, it sends {"ended": why}."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from stopgap_harness.kit.http.client import CHAT, Client
from stopgap_harness.kit.http.failures import Dropped, NoReply, NotUnderstood, Refused
from stopgap_harness.kit.http.sessions import Visitor
from stopgap_harness.wire.ports import reserved_port
from stopgap_harness.wire.serving import Watching
from stopgap_harness.worker.served.launching import launch
from stopgap_harness.worker.session import Session

_REFUSALS_BORNE = 20
_NOT_LISTENING = "it does not listen on its {port}"


class _DidNotStart(Exception):
    pass


def serve(session: Session) -> None:
    with reserved_port() as port:
        _serve_on(port, session)


def _serve_on(port: int, session: Session) -> None:
    task, events = session.task, session.events
    words = [
        each.replace("{port}", str(port)).replace("{model}", task["model"])
        for each in task["command"]
    ]
    folders = [task["root"], *session.job.pythonpath]
    following = session.job.work.following
    watching = Watching(
        str(Path.cwd()),
        session.job.device,
        folders,
        task["lines"],
        task["kept_off"],
        following,
        session.job.setup.source,
    )
    client = Client(f"http://127.0.0.1:{port}", None, task["patience"])
    try:
        server = launch(words, task["root"], task["scripts"], watching, task["bytecode"])
        events.send(server=server.pid)
        model = _first_reply(session, client, server)
    except (OSError, _DidNotStart) as error:
        events.send(ended=str(error))
        os._exit(1)
    visitor = Visitor(client, model, lambda label: events.send(request=label))
    for case in session.cases or ():
        events.send(at_stake=[case])
        events.finish(case, visitor.visit(case))


def _first_reply(session: Session, client: Client, server: subprocess.Popen[bytes]) -> str:
    """Returns the name under which it serves the model."""
    deadline, refusals = time.monotonic() + session.task["time_to_start"], 0
    last = _NOT_LISTENING
    while time.monotonic() < deadline and refusals < _REFUSALS_BORNE:
        if status := server.poll():  # With 0, it may have gone into the background.
            raise _DidNotStart(f"it exited with status {status}")
        session.events.send(waiting=True)
        for name in _names(client, session.task["model"]):
            try:
                client.generate(CHAT, name, "Hello", 2, {"temperature": 0})
            except Dropped:
                break
            except (NoReply, NotUnderstood, Refused) as failure:
                status = getattr(failure, "status", 0)
                session.events.send(refuses=bool(status))
                # A name that it does not know says less than what became of one that it knows.
                if status != HTTPStatus.NOT_FOUND or last == _NOT_LISTENING:
                    last = f"a first request failed: {failure}"
                refusals += status != HTTPStatus.SERVICE_UNAVAILABLE  # It is still loading.
            else:
                return name
        if server.poll() == 0:
            deadline = min(deadline, time.monotonic() + 20)
        time.sleep(0.2)
    raise _DidNotStart("it exited" if server.poll() == 0 else last)


def _names(client: Client, model: str) -> Iterator[str]:
    yield from filter(None, [model])
    with suppress(NoReply, NotUnderstood, Refused):
        yield from [name for name in client.models() if name != model][:1]
    yield "default_model"
