"""A long prompt, not streamed, is still prefilled to its end after its client has gone."""

PATCH = "server-abandoned-request"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": """
import select

def _while_connected(handler, responses):
    client = handler.connection
    for response in responses:
        if not handler.stream and hasattr(client, "fileno"):
            if select.select([client], [], [], 0)[0] and not client.recv(1, socket.MSG_PEEK):
                # A client that has only stopped sending takes these; one that has gone resets.
                handler.flush_headers()
                if client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    raise ConnectionResetError("the client has gone")
        yield response
""",
}
REPLACED = {
    "server.py": [("for gen in response:", "for gen in _while_connected(self, response):")],
}
