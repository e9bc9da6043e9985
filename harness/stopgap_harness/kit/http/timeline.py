"""When each part of a reply reaches its client, counted in tokens and never in time.

The clock is the number of tokens that the server's handler has read when it writes. One thread does
both, so the count is the same however far ahead generation has run.
"""

import json
import queue
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from unittest.mock import patch

from stopgap_harness.kit.checks import control
from stopgap_harness.kit.http.answers import Json
from stopgap_harness.kit.http.failures import NoReply, Refused, ServerDown
from stopgap_harness.kit.http.in_process import InProcessServer
from stopgap_harness.kit.http.routes import CHAT


class Timeline:
    def __init__(
        self, server: InProcessServer, body: Json, leaves_after: int | None = None
    ) -> None:
        """Sends a chat request. Its client may leave after that many tokens."""
        self.tokens = 0  # How many the handler has read.
        self._writes: list[tuple[int, bytes]] = []
        self._leaves_after = leaves_after
        self._handler: threading.Thread | None = None
        self._is_sent, self._has_begun = threading.Event(), threading.Event()
        with (
            self._counting(),
            self._recording(),
            server.send(CHAT.endpoint, body) as self._connection,
        ):
            self._is_sent.set()
            if leaves_after is None:
                with suppress(NoReply, Refused, ServerDown):  # What came before that still counts.
                    server.receive(self._connection)
            else:
                control(self._has_begun.wait(60), "the reply begins")
            if self._handler:
                self._handler.join(60)

    def messages(self) -> Iterator[tuple[int, Json]]:
        """Each chunk's delta, or the whole reply's message, and the token at which it was sent."""
        for token, data in self._writes:
            with suppress(KeyError, ValueError):  # Headers, comments and errors.
                for choice in json.loads(data.removeprefix(b"data: "))["choices"]:
                    yield token, choice.get("delta") or choice["message"]

    def _counting(self) -> Any:
        get = queue.Queue.get

        def get_and_count(responses: Any, *args: Any, **kwargs: Any) -> Any:
            if hasattr(item := get(responses, *args, **kwargs), "token"):
                self._count()
            return item

        return patch.object(queue.Queue, "get", get_and_count)

    def _count(self) -> None:
        self._is_sent.wait()
        self._handler = threading.current_thread()
        self._has_begun.set()
        self.tokens += 1
        if self.tokens == self._leaves_after:
            self._connection.setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
            self._connection.close()

    def _recording(self) -> Any:
        sendall = socket.socket.sendall

        def send_and_record(connection: socket.socket, data: bytes, *flags: int) -> None:
            sendall(connection, data, *flags)
            if threading.current_thread() is self._handler:
                self._writes.append((self.tokens, bytes(data)))

        return patch.object(socket.socket, "sendall", send_and_record)
