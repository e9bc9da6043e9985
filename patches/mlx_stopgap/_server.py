"""What the patches of `mlx_lm.server` have in common."""

import importlib
import json
from typing import Any

from mlx_stopgap._edits import Edits, Function

SERVER = "mlx_lm.server"


class BadRequest(ValueError):
    """The request is at fault. The message names the field."""

    def __init__(self, field: str, trouble: str, status: int = 400) -> None:
        super().__init__(f"{field}: {trouble}")
        self.status = status


class Overlay:
    """Stands in for an object, with a few of its attributes replaced."""

    def __init__(self, beneath: object, /, **replaced: object) -> None:
        vars(self).update(replaced, _beneath=beneath)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._beneath, name)


def mlx_server() -> Any:
    return importlib.import_module(SERVER)


def answer_bad_requests(edits: Edits) -> None:
    """Up to 0.32.0 the server drops the connection when its validation raises."""

    def do_post(original: Function, handler: Any) -> None:
        try:
            original(handler)
        except BadRequest as error:
            send_error(handler, error.status, str(error))

    edits.wrap_method(mlx_server().APIHandler, "do_POST", do_post)


def send_error(handler: Any, status: int, message: str) -> None:
    body = json.dumps({"error": message}).encode()
    handler._headers_buffer = []  # A 200 may be waiting there for its body.
    handler._set_completion_headers(status)
    handler.send_header("Content-Length", str(len(body)))
    handler.end_headers()
    handler.wfile.write(body)
