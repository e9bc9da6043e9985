"""Somebody else's server, to point the harness at. It speaks the script greedily, with one flaw."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from stopgap_harness.served_model.script import END, END_THINK, REASONING, SCRIPT


@contextmanager
def toy_server(flaw=None, key=None):
    """Yields its URL, and the list that gathers the bodies of its requests."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.flaw, server.key, server.bodies = flaw, key, []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}", server.bodies
    finally:
        server.shutdown()
        server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, json.dumps({"data": [{"id": "toy"}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        flaw, bodies, key = self.server.flaw, self.server.bodies, self.server.key
        after_plain = bool(bodies) and "thinking_budget" not in bodies[-1]
        bodies.append(body)
        given = self.headers.get("Authorization", "")
        if key and given != f"Bearer {key}":
            return self._send(401, f"wrong key: {given}")
        if flaw == "echoes the key" and body.get("stream"):
            return self._send(400, "." * 270 + given)
        if flaw == "not json":
            return self._send(200, "<html>Welcome</html>")
        if flaw == "hangs" and any(each.get("prompt") == "" for each in bodies):
            return time.sleep(30)
        if flaw == "refuses budgets" and "thinking_budget" in body:
            return self._send(400, "unknown field thinking_budget")
        if flaw == "limits its rate" and len(bodies) > 2:
            return self._send(429, "later")
        ignores = {"loses budgets": after_plain, "streams no budgets": body.get("stream")}
        if ignores.get(flaw, flaw == "ignores budgets"):
            body = body | {"thinking_budget": None}
        text = "Hello!" if flaw == "another model" else _say(body)
        if flaw == "loses text and XTC":
            text = text.removesuffix("<").replace("A", "C", "xtc_probability" in body)
        return self._reply(body, text)

    def _reply(self, body, text):
        if self.path == "/v1/responses":
            output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
            whole = {"status": "completed", "output": output}
            delta = {"type": "response.output_text.delta", "delta": text}
            events = [delta, {"type": "response.completed", "response": whole}]
        else:
            part = "delta" if body.get("stream") else "message"
            said = {part: {"content": text}} if "messages" in body else {"text": text}
            whole = {"choices": [said | {"finish_reason": "stop"}]}
            events = [{"choices": [said]}, {"choices": [{"finish_reason": "stop"}]}]
        if not body.get("stream"):
            return self._send(200, json.dumps(whole))
        events = events[:1] if self.server.flaw == "cuts streams" else events
        return self._send(200, "".join(f"data: {json.dumps(event)}\n\n" for event in events))

    def _send(self, status, text):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _say(body):
    prompt = body.get("prompt") or body.get("input") or body.get("messages", [{}])[0].get("content")
    last, said, budget = (prompt or " ")[-1], [], body.get("thinking_budget")
    for _ in range(body.get("max_tokens") or body["max_output_tokens"]):
        following = SCRIPT.get(last, {END: 1})
        is_spent = budget and last == REASONING[budget - 1]
        last = END_THINK if is_spent else max(following, key=following.get)
        if last == END:
            break
        said.append(last)
    text = "".join(said)
    stops = [body["stop"]] if isinstance(body.get("stop"), str) else body.get("stop", [])
    return min([text.partition(stop)[0] for stop in stops], key=len, default=text)
