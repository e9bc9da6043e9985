"""The server stops generating for a client that has gone, and only for such a one."""

import socket
import struct
import threading
import time
from collections.abc import Iterator
from random import Random
from typing import Any

from stopgap_harness.kit import control, expect, reciting_model
from stopgap_harness.kit.http.reciter import PATHS, reciter
from stopgap_scenarios.generated._serving import ROUTE
from stopgap_scenarios.generated.flag_limits import has_flag

WHOLE = ["completions", "chat/completions"]
# A batch lets go of a request only every half second, which is up to 50 of these steps.
SECONDS_A_STEP = 0.01
LENGTH = {"batched": 200, "seeded": 60, "speculative": 120}


class SlowScript(list[reciting_model.Step]):
    """Notes how far the reply has got."""

    def __init__(self, length: int) -> None:
        super().__init__([{ord("a"): 1.0}] * length)
        self.reached, self.has_begun = 0, threading.Event()

    def __getitem__(self, at: Any) -> Any:
        self.reached = max(self.reached, at + 1)
        self.has_begun.set()
        time.sleep(SECONDS_A_STEP)
        return super().__getitem__(at)


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for path in PATHS:
        closed, reset = chance.sample(WHOLE, 2)
        yield {"path": path, "route": closed, "client": "closes"}
        yield {"path": path, "route": reset, "client": chance.choice(["resets", "closes at once"])}
        yield from ({"path": path, "route": route, "client": "half closes"} for route in ROUTE)
    yield {"path": "batched", "route": "chat/completions, streamed", "client": "closes"}
    if has_flag("prefill-step-size"):
        yield {"path": "batched", "route": "completions", "client": "closes", "in_prefill": True}


def observe(path: str, route: str, client: str, in_prefill: bool = False) -> None:
    server = reciter(path, *["--prefill-step-size=4"] * in_prefill)
    script = SlowScript(5 if client == "half closes" else LENGTH[path])
    prompt = reciting_model.prompt_for(script) + "a" * len(script) * in_prefill
    body = server.body(prompt, ROUTE[route], max_tokens=1_000_000)
    connection = server.server.send(ROUTE[route].endpoint, body)
    if client == "half closes":  # It has sent all, and still listens.
        connection.shutdown(socket.SHUT_WR)
        expect(server.server.receive(connection).text, "a" * len(script), "the reply")
        return

    if client == "resets":
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    if client == "closes at once":
        connection.close()
        script.has_begun.wait(1)
    else:
        control(script.has_begun.wait(60), "the reply begins")
        connection.close()
    server.check_serving()
    what = "a seeded request waits for the whole of an abandoned reply"
    expect(script.reached == len(script), False, what)
