import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from stopgap_harness.wire import ports

TAKE = """
import sys
from stopgap_harness.wire import ports
ports._PORTS = [int(sys.argv[1])]
with ports.reserved_port():
    pass
"""


def test_no_other_run_gets_a_reserved_port_and_any_server_can_bind_it(port):
    other = subprocess.run([sys.executable, "-c", TAKE, str(port)], capture_output=True, text=True)
    assert f"no port from {port} to {port} is free" in other.stderr
    with socket.socket() as server:  # With no SO_REUSEADDR.
        server.bind(("127.0.0.1", port))


def test_a_port_that_a_server_has_is_passed_over(monkeypatch):
    with ports.reserved_port() as port:
        server = socket.create_server(("127.0.0.1", port))
    monkeypatch.setattr(ports, "_PORTS", [port])
    with server, pytest.raises(OSError, match="no port"), ports.reserved_port():
        pass


def test_the_system_hands_out_none_of_them():
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(100)
        ]
        assert not {each.getsockname()[1] for each in listeners} & {*ports._PORTS}
