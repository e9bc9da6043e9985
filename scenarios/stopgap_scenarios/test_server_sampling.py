"""The server's sampling varies, follows the seed, and is reported truly."""

import math

from stopgap_harness.kit import Server, control, expect, inputs, scenario
from stopgap_harness.kit.http.client import ROUTES
from stopgap_harness.kit.uncompiled import control_compiling
from stopgap_harness.served_model.script import DIE, FAIR, Cue

# So many rolls of the fair die all show one face about once in 10**9.
LENGTH = 16


@scenario("seed-frozen", faulty_in="mlx>=0.31.2,<0.32.1")
def test_sampling_varies(server: Server) -> None:
    """At temperature 1 a reply's tokens vary, and seeds 1 and 2 give different replies."""
    if server.is_ours:
        control_compiling()
    control(server.ask(Cue.DIE, max_tokens=4).text == "AAAA", "greedy picks the likeliest")

    for route in ROUTES:
        prompt = server.prompt(Cue.FAIR_DIE)
        one, two, unseeded = (
            server.complete(prompt, route, LENGTH, temperature=1, **seed).text
            for seed in ({"seed": 1}, {"seed": 2}, {})
        )
        stuck = sum(len(set(text)) == 1 for text in (one, two, unseeded))
        expect(stuck, 0, f"replies of three that repeat one token ({route})")
        expect(one == two, False, f"seeds 1 and 2 give the same reply ({route})")


@scenario("server-logprobs-token", faulty_in=">=0.30.7")
@inputs(
    "server",
    "logprobs_name_the_tokens",
    {"choice": "dice", "sampling": "warm", "top_logprobs": 2},
    {"choice": "dice", "sampling": "warm", "top_logprobs": 1, "path": "seeded"},
)
def test_logprobs_name_the_sampled_token(server: Server) -> None:
    """With top_logprobs, each entry gives the sampled token and its log-probability."""
    asked = {"logprobs": True, "top_logprobs": 3}
    greedy = {r: server.ask(Cue.DIE, r, 2, **asked) for r in server.taking(asked)}
    routes = [route for route, answer in greedy.items() if answer.logprobs]
    server.require(bool(routes), "logprobs", since="0.30.7")
    control(all(len(greedy[route].logprobs) == 2 for route in routes), "each token has an entry")

    for route in routes:
        for cue, die in ((Cue.FAIR_DIE, FAIR[Cue.FAIR_DIE]), (Cue.DIE, DIE)):
            answer = server.ask(cue, route, LENGTH, temperature=1, **asked)
            named = "".join(token or "?" for token, _ in answer.logprobs)
            expect(named == answer.text, True, f"the entries name the reply's tokens ({route})")
            errors = [abs(value - math.log(die[str(token)])) for token, value in answer.logprobs]
            expect(max(errors) < 0.05, True, f"the entries give their probabilities ({route})")
