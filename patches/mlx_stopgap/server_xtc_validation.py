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
            PATCH.note_change(f"a request was refused for its {field}")
            raise BadRequest(field, f"must be a number from 0 to {highest}")
        if type(value) is int:
            PATCH.note_change(f"a whole number was taken for {field}")
            setattr(handler, field, float(value))
    return original(handler)


def probe() -> bool:
    from ._probes.server import NO_ANSWER, Server, on_a_server

    def misjudges_a_value(server: Server) -> bool:
        def status(field: str, value: Any, **more: Any) -> int:
            usual = {
                "xtc_probability": 1.0,
                "xtc_threshold": 0.1,
                "temperature": 1,
                "max_tokens": 1,
            }
            return server.ask("a", **usual | more | {field: value}).status

        for field, highest in _HIGHEST.items():
            beyond = [highest + 0.01, 1.5, -0.1]
            odd = [float("nan"), float("inf"), highest + 1e-9, 2, *[1] * (highest < 1), None, "x"]
            if any(status(field, value) // 100 != 4 for value in beyond):
                return True
            if any(status(field, value, seed=s) == NO_ANSWER for value in odd for s in (None, 1)):
                return True
            # At temperature 0, XTC's other faults stay out of this.
            if any(status(field, value, temperature=0) != 200 for value in (0, highest)):
                return True
        return False

    return on_a_server(misjudges_a_value)


PATCH = Patch(
    id="server-xtc-validation",
    kind="crash",
    needed_by="with XTC",
    symptom="One request with an xtc_threshold above 0.5 ends generation for everyone.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="unreported",
    upstream_links=(),
    scenarios=("server-xtc-validation", "server-xtc-probability", "server-xtc-whole-numbers"),
    install=install,
    probe=probe,
    waits_for=SERVER,
    refuses=tuple(_HIGHEST),
)
