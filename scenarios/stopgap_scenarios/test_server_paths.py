"""A penalty, a limit and the prompt cache are the same on each of the server's paths."""

from stopgap_harness.kit import Inputs, control, expect, inputs, require, scenario
from stopgap_harness.kit.http.reciter import PATHS, reciter

# The model would rather say p than q, unless p is penalised.
P_OR_Q = {"choice": "p or q", "said": ""}
PENALISED = P_OR_Q | {"before": "pp", "penalty": ["repetition", 20]}


@scenario("server-penalty-cache-hit", faulty_in=">=0.30.7")
@inputs("server", "says_what_the_model_said", PENALISED | {"path": "seeded", "repeats": 2})
def test_the_cached_part_of_a_prompt_is_penalised(named: Inputs) -> None:
    """A seeded request has its whole prompt penalised, also when it is sent a second time."""
    named.expect(PENALISED)


@scenario("server-penalty-paths", faulty_in=">=0.30.7")
@inputs(
    "server",
    "says_what_the_model_said",
    PENALISED | {"path": "speculative"},
    PENALISED | {"path": "seeded", "repeats": 2, "before": "pp, as far back as the penalty sees"},
    PENALISED | {"path": "speculative", "penalty": ["frequency", 20]},
    PENALISED | {"path": "seeded", "repeats": 2, "penalty": ["presence", 20]},
)
def test_each_penalty_on_each_path(named: Inputs) -> None:
    """Repetition, presence and frequency penalties see the prompt, with a seed or a draft too."""
    named.expect(PENALISED | {"before": ""})  # Up to 0.31.1, a cached prompt escapes a batch too.


@scenario("server-limit-cache-bytes", faulty_in=">=0.31.0")
@inputs(
    "server",
    "keeps_its_limits",
    {"flag": ["prompt-cache-bytes", 1], "path": "seeded"},
    {"flag": ["prompt-cache-bytes", 1], "path": "speculative"},
)
def test_the_prompt_cache_keeps_to_its_bytes(named: Inputs) -> None:
    """--prompt-cache-bytes holds for seeded and speculative requests, as for batched ones."""
    named.expect({"flag": ["prompt-cache-bytes", 1]})


@scenario("server-limit-concurrency", faulty_in=">=0.30.7")
@inputs("server", "keeps_its_limits", {"flag": ["decode-concurrency", 2]})
def test_no_more_requests_decode_than_allowed(named: Inputs) -> None:
    """With --decode-concurrency 2, at most two requests decode at once."""
    named.expect()


OTHER_LIMITS = [
    ["prompt-cache-size", 1],
    ["prompt-concurrency", 2],
    ["prefill-step-size", 8],
    ["max-tokens", 3],
]


@scenario("server-limit-others")
def test_the_other_limits() -> None:
    """--prompt-cache-size, --prompt-concurrency, --prefill-step-size and --max-tokens hold."""
    every = ({"flag": flag, "path": path} for flag in OTHER_LIMITS for path in PATHS)
    Inputs("server", "keeps_its_limits", tuple(every)).expect()


@scenario(
    "server-seeded-reuse",
    faulty_in=">=0.31.2",
    links=[
        "https://github.com/ml-explore/mlx-lm/issues/1162",
        "https://github.com/ml-explore/mlx-lm/issues/980",
    ],
)
def test_a_seeded_request_reuses_its_prompt() -> None:
    """With a hybrid or sliding-window model, a seeded prompt is cached as a batched one is."""
    for cache in ("recurrent", "window"):
        batched = cached_the_second_time(cache, "x")
        require(bool(batched), "reuse of a cache that cannot be trimmed", since="0.31.2")
        seeded = cached_the_second_time(cache, "y", seed=1)
        expect(seeded, batched, f"cached tokens of 30, with a {cache} cache")


def cached_the_second_time(cache: str, letter: str, **fields: int) -> int | None:
    server = reciter(config={"second_cache": cache})
    prompt = server.prompt("ab").rjust(30, letter)
    first, second = (server.complete(prompt, **fields) for _ in range(2))
    control(first.text == second.text == "ab", "the prompt is served twice")
    return second.cached_tokens
