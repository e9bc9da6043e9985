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
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

from stopgap_harness.kit.http.answers import Answer, Json
from stopgap_harness.kit.http.failures import NoReply, Refused, ServerDown
from stopgap_harness.kit.http.in_process import InProcessServer

_PATIENCE = 20  # Seconds.


class Timeline:
    """Of one request, which must have the server to itself."""

    def __init__(self, server: InProcessServer, endpoint: str, body: Json) -> None:
        self._server, self._request = server, (endpoint, body)
        self.tokens = 0  # How many the handler has read.
        self._writes: list[tuple[int, bytes]] = []
        self._leaves_after: int | None = None
        self._handler: threading.Thread | None = None
        self._context: Any = None
        self._is_sent, self._has_begun = threading.Event(), threading.Event()
        self._has_ended = False  # Generation has, by itself.

    @property
    def has_stopped(self) -> bool:
        """Whether generation has ended, or has been told to."""
        return self._has_ended or bool(getattr(self._context, "_should_stop", True))

    def listen(self, half_closes: bool = False) -> Answer | Exception:
        with self._sending():
            if half_closes:
                self._connection.shutdown(socket.SHUT_WR)
            self._is_sent.set()
            try:
                return self._server.receive(self._connection)
            except (NoReply, Refused, ServerDown) as failure:
                return failure

    def leave(self, after: int, resets: bool) -> None:
        """Close the connection once the handler has read so many tokens."""
        self._leaves_after = after
        with self._sending():
            linger = struct.pack("ii", resets, 0)
            self._connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self._is_sent.set()
            for _ in range(_PATIENCE * 100):
                is_over = self._handler and not self._handler.is_alive()
                if is_over or not self._server.is_generating:
                    break
                (self._handler.join if self._handler else self._has_begun.wait)(0.01)

    def messages(self) -> Iterator[tuple[int, Json]]:
        """Each chunk's delta, or the whole reply's message, and the token at which it was sent."""
        for token, data in self._writes:
            with suppress(KeyError, ValueError):  # Headers, comments and errors.
                for choice in json.loads(data.removeprefix(b"data: "))["choices"]:
                    yield token, choice.get("delta") or choice.get("message") or choice

    @contextmanager
    def _sending(self) -> Iterator[None]:
        get, sendall = queue.Queue.get, socket.socket.sendall

        def get_and_count(responses: Any, *args: Any, **kwargs: Any) -> Any:
            self._count(item := get(responses, *args, **kwargs))
            return item

        def record_and_send(connection: socket.socket, data: bytes, *flags: int) -> None:
            if connection.getsockname()[1] == self._server.port:
                self._handler = threading.current_thread()
                self._writes.append((self.tokens, bytes(data)))
            sendall(connection, data, *flags)

        with (
            patch.object(queue.Queue, "get", get_and_count),
            patch.object(socket.socket, "sendall", record_and_send),
            self._server.send(*self._request) as self._connection,
        ):
            yield

    def _count(self, item: Any) -> None:
        if hasattr(item, "tool_parser"):
            self._context, self._handler = item, threading.current_thread()
            self._is_sent.wait()
            self._has_begun.set()
        if threading.current_thread() is self._handler:
            self.tokens += hasattr(item, "token")
            self._has_ended |= item is None or bool(getattr(item, "finish_reason", None))
            if self.tokens == self._leaves_after:
                self._connection.close()
