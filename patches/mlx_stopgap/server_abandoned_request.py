"""Stop generating for a client that has gone.

The server notices that only when it writes, and a reply that is not streamed is written at its end.
Until then it keeps its place in the batch, and every request with a seed waits behind it.
"""

import selectors
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count, product
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.server import SERVER, Call, Overlay, wrap_generation


def install(edits: Edits) -> None:
    wrap_generation(edits, _while_the_client_listens)


def _while_the_client_listens(original: Function, call: Call) -> Any:
    # Stopped early, an unbatched request would leave the ranks out of step.
    if call.generator._is_distributed or not hasattr(call.handler.connection, "fileno"):
        return original(call)
    client, on_progress = _Client(call.handler), call.options.get("progress_callback")

    def check_in_prefill(*progress: int) -> None:
        client.check()
        if on_progress:
            on_progress(*progress)

    options = call.options | {"progress_callback": check_in_prefill}
    context, responses = original(call._replace(options=options))
    return context, _checked(client, context, responses)


def _checked(client: "_Client", context: Any, responses: Iterator[Any]) -> Iterator[Any]:
    try:
        for response in responses:
            client.check()
            yield response
    except ConnectionError:
        if not client.streams:  # mlx-lm notices that one at its next chunk.
            PATCH.note_change("a reply ended because its client had gone")
        raise
    finally:
        context.stop()  # Up to 0.31.1, the handler does not do this after a failure.


class _Client:
    def __init__(self, handler: Any) -> None:
        self._handler, self._socket = handler, handler.connection
        self.streams = handler.stream
        self._has_finished_sending = False
        self._selector = selectors.PollSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)

    def check(self) -> None:
        """Raises a `ConnectionError` if it has gone."""
        # No probe: only TCP tells a client that has gone from one that has only finished sending.
        if self._has_finished_sending:
            if self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise ConnectionAbortedError("the client has gone")
        elif self._selector.select(0):
            with suppress(ValueError):  # A TLS socket cannot peek.
                self._has_finished_sending = not self._socket.recv(1, socket.MSG_PEEK)
            if self._has_finished_sending and not self.streams:
                self._send_first_byte()

    def _send_first_byte(self) -> None:
        """A client may close its sending side and still listen. Only one that has gone resets."""
        file = self._handler.wfile
        file.write(b"H")  # Of "HTTP", whatever the status will be.

        # No probe: but for TCP, that write has already failed.
        def write_the_rest(data: bytes) -> Any:
            # No witness: a client that still listens gets mlx-lm's own reply.
            self._handler.wfile = file
            return file.write(data[1:])

        self._handler.wfile = Overlay(file, write=write_the_rest)


def probe() -> bool:
    from ._probes.server import Server, on_a_server

    def leave_at(last: int, tokens: Iterator[int], client: socket.socket) -> None:
        if next(tokens) == last:
            client.close()

    def serves_nobody(server: Server) -> bool:
        ways: list[dict[str, Any]] = [{}, {"seed": 1, "chat": True}]
        for way, tokens_read in product(ways, (0, 2)):
            server.connection, client = socket.socketpair()
            server.requests.on_token = partial(leave_at, tokens_read, count(1), client)
            leave_at(tokens_read, count(), client)
            with server.connection, client:
                server.ask("!!d", max_tokens=4, **way)
            # A probe's reply is whole before the handler reads it, so the rest is left unread.
            unread = getattr(server.requests.last_replies, "queue", ())
            if sum(hasattr(each, "token") for each in unread) < 4 - tokens_read:
                return True
        return False

    return on_a_server(serves_nobody)


PATCH = Patch(
    id="server-abandoned-request",
    kind="protocol",
    needed_by="any mlx_lm.server",
    symptom="A reply that is not streamed is generated to its end after its client has gone.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="unreported",
    upstream_links=(),
    scenarios=("server-abandoned-request", "server-half-closed-client"),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
