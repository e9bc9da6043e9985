"""Make each entry of a reply's logprobs describe the token that was sampled.

With `top_logprobs`, the server copies each entry from the first of the alternatives.
"""

import math
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.replies import Reply, Responses, has_token, rewrite_replies
from ._shared.server import SERVER, exchange_of, mlx_server


class _Alternatives(tuple[dict[str, Any], ...]):
    """Carries the sampled token through the handler, which keeps only the alternatives."""

    sampled: dict[str, Any]


def install(edits: Edits) -> None:
    edits.wrap_method(mlx_server().APIHandler, "generate_response", _name_sampled_tokens)
    rewrite_replies(edits, _note_sampled_tokens)


def _note_sampled_tokens(reply: Reply, responses: Responses) -> Responses:
    def noted(response: Any) -> Any:
        if has_token(response):
            response.top_tokens = _Alternatives(response.top_tokens)
            response.top_tokens.sampled = {
                "id": response.token,
                "token": reply.tokenizer.convert_ids_to_tokens(response.token),
                "logprob": response.logprob,
            }
        return response

    return map(noted, responses) if reply.arguments.top_logprobs > 0 else responses


def _name_sampled_tokens(original: Function, handler: Any, /, *args: Any, **kwargs: Any) -> Any:
    packet = original(handler, *args, **kwargs)
    if kwargs.get("top_tokens"):
        for entry in packet["choices"][0]["logprobs"]["content"]:
            sampled = getattr(entry.get("top_logprobs"), "sampled", None)
            if sampled and sampled["id"] != entry["id"]:
                exchange_of(handler).note_change(PATCH, "logprobs named the sampled token")
                entry.update(sampled)
    return packet


def probe() -> bool:
    from ._probes.server import WAYS, Server, on_a_server

    chances = {"d": 0.5, "e": 0.25, "f": 0.25}

    def names_other_tokens(server: Server) -> bool:
        for top, way in enumerate([WAYS[0], *WAYS]):
            way = way | {"stream": False}  # A stream has no logprobs.
            way |= {"logprobs": True} if top else {}
            answer = server.ask("d", temperature=1, top_logprobs=1 + top % 3, **way)
            if not (top or answer.logprobs):  # A server may give none unless `logprobs` asks.
                continue
            entries = answer.logprobs["content"]
            if "".join(entry["token"] for entry in entries) != answer.text:
                return True
            if any(
                abs(math.exp(each["logprob"]) - chances[each["token"]]) > 0.02 for each in entries
            ):
                return True
        # The alternatives come in no order, so even a greedy token need not be the first.
        greedy = server.ask("d", max_tokens=1, logprobs=True, top_logprobs=10)
        if greedy.logprobs["content"][0]["token"] != "d":
            return True
        # After "2", the likeliest token is the end, whose id is 0. A bias makes it the second.
        bias = {"logit_bias": {"0": -0.6}, "logprobs": True, "top_logprobs": 1, "max_tokens": 1}
        answers = (server.ask("2", temperature=1, seed=seed, **bias) for seed in range(6))
        entries = [
            e for each in answers if not each.text for e in (each.logprobs or {}).get("content", ())
        ]
        return any(each["id"] != 0 for each in entries)

    return on_a_server(names_other_tokens)


PATCH = Patch(
    id="server-logprobs-token",
    kind="protocol",
    needed_by="with top_logprobs",
    symptom="With top_logprobs, each entry names the likeliest token, not the sampled one.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="unreported",
    upstream_links=(),
    scenarios=("server-logprobs-token",),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
