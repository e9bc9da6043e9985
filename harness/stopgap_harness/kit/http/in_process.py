"""The target's own `mlx_lm.server`, on a thread of this process and on loopback.

It starts in milliseconds, which suits inputs of which many end it.
"""

import importlib
import io
import json
import queue
import select
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPResponse
from socketserver import BaseServer
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from stopgap_harness.kit.http.answers import Answer, Json, read_completion
from stopgap_harness.kit.http.failures import CutShort, Dropped, Refused, ServerDown, TimedOut

_PATIENCE, _POLL = 20, 0.01  # Seconds.


class InProcessServer:
    def __init__(self, options: Sequence[str]) -> None:
        main = importlib.import_module("mlx_lm.server").main
        started: queue.Queue[Any] = queue.Queue()
        serve_forever = BaseServer.serve_forever

        def announce(httpd: BaseServer) -> None:
            started.put(httpd)
            serve_forever(httpd, _POLL * 5)

        def run() -> None:
            try:
                main()
            except BaseException as error:
                started.put(error)

        others = set(threading.enumerate())
        self._http_thread = threading.Thread(target=run, daemon=True)
        with (
            patch.object(sys, "argv", ["server", *options, "--host=127.0.0.1", "--port=0"]),
            patch.object(BaseServer, "serve_forever", announce),
            patch.object(socket, "getfqdn", str),  # On some Macs it takes 35 s.
        ):
            self._http_thread.start()
            self._httpd = started.get()
        if isinstance(self._httpd, BaseException):
            raise RuntimeError(f"the server did not start: {self._httpd!r}") from self._httpd
        self._generating = set(threading.enumerate()) - others - {self._http_thread}
        self.port = self._httpd.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def is_generating(self) -> bool:
        """Its HTTP side outlives the thread that generates."""
        return any(thread.is_alive() for thread in self._generating)

    @property
    def store(self) -> Any:
        """Its prompt caches."""
        loops = (vars(thread).get("_target") for thread in self._generating)
        owners = (getattr(loop, "__self__", None) for loop in loops)
        return next(each.prompt_cache for each in owners if each)

    def send(self, endpoint: str, body: Json | bytes) -> socket.socket:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        head = f"POST /v1/{endpoint} HTTP/1.0\r\nContent-Length: {len(content)}\r\n\r\n"
        connection = socket.create_connection(self._httpd.server_address[:2])
        connection.sendall(head.encode() + content)
        return connection

    def health(self) -> int:
        """The status that /health answers with."""
        with closing(HTTPConnection(*self._httpd.server_address[:2])) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status

    def receive(self, connection: socket.socket) -> Answer:
        """Raises one of `failures`, unless the reply is whole."""
        received, silence = b"", 0.0
        with connection:
            while silence < _PATIENCE:
                if select.select([connection], [], [], _POLL)[0]:
                    if not (more := connection.recv(2**16)):
                        return _understood(received)
                    received, silence = received + more, 0
                elif not self.is_generating:
                    raise ServerDown("generation has ended for everyone")
                silence += _POLL
        self._generating.clear()
        raise TimedOut("the server did not answer in time")

    def close(self, waits: bool = True) -> None:
        """As on Ctrl-C, but a generation that hangs is not waited for."""

        def interrupt() -> None:
            raise KeyboardInterrupt

        self._httpd.service_actions = interrupt
        self._http_thread.join(1 if waits else 0)


def _understood(received: bytes) -> Answer:
    try:
        return _read(received)
    except (KeyError, ValueError) as error:
        raise CutShort(f"the reply is not the API's JSON: {error!r}") from None


def _read(received: bytes) -> Answer:
    reply = HTTPResponse(SimpleNamespace(makefile=lambda *_: io.BytesIO(received)))  # type: ignore[arg-type]
    try:
        reply.begin()
        body = reply.read().decode()
    except HTTPException:
        raise Dropped("the connection is dropped, with no answer") from None
    if reply.status != 200:
        raise Refused(reply.status, body)
    if "event-stream" not in reply.headers.get("Content-Type", ""):
        return read_completion([json.loads(body)])
    events = [line[6:] for line in body.splitlines() if line.startswith("data: ")]
    packets = [json.loads(event) for event in events if event != "[DONE]"]
    if errors := [packet for packet in packets if "error" in packet]:
        raise Refused(500, json.dumps(errors[0]))
    if events[-1:] != ["[DONE]"]:
        raise CutShort("the stream never sends [DONE]")
    return read_completion(packets)
