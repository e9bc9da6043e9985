"""Check a request's XTC fields against the ranges that the sampler accepts.

The server lets a threshold of up to 1 through, and the sampler then raises in the generation
thread. It also refuses the whole numbers 0 and 1, which is how JavaScript writes 0.0 and 1.0.
"""

from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.server import SERVER, BadRequest, answer_errors, mlx_server

_HIGHEST = {"xtc_probability": 1, "xtc_threshold": 0.5}


def install(edits: Edits) -> None:
    answer_errors(edits)
    edits.wrap_method(mlx_server().APIHandler, "validate_model_parameters", _check_xtc_first)


def _check_xtc_first(original: Function, handler: Any) -> Any:
    for field, highest in _HIGHEST.items():
        value = getattr(handler, field)
        if type(value) not in (int, float) or not 0 <= value <= highest:
            raise BadRequest(field, f"must be a number from 0 to {highest}")
        setattr(handler, field, float(value))
    return original(handler)


def probe() -> bool:
    from ._probes.server import Server

    server = Server()
    return (
        server.ask("a", xtc_threshold=0.7).status != 400
        or server.ask("a", xtc_probability=1.5).status != 400
        or server.ask("a", xtc_probability=1, max_tokens=1).status != 200
    )


PATCH = Patch(
    id="server-xtc-validation",
    symptom="One request with an xtc_threshold above 0.5 ends generation for everyone.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="unreported",
    upstream_links=(),
    scenarios=("server-xtc-validation", "server-xtc-probability", "server-xtc-whole-numbers"),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
