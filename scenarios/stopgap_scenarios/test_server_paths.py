"""A penalty, a limit and the prompt cache are the same on each of the server's paths."""

from itertools import product

from stopgap_harness.kit import control, expect, require, scenario
from stopgap_harness.kit.http.reciter import PATHS, reciter
from stopgap_scenarios.generated import flag_limits, penalties


@scenario("server-penalty-cache-hit", faulty_in=">=0.30.7")
def test_the_cached_part_of_a_prompt_is_penalised() -> None:
    """A seeded request has its whole prompt penalised, also when it is sent a second time."""
    control_penalty()
    penalties.observe("repetition", "seeded", "p", times=2)


@scenario("server-penalty-paths", faulty_in=">=0.30.7")
def test_each_penalty_on_each_path() -> None:
    """Repetition, presence and frequency penalties see the prompt: batched, seeded, speculative."""
    control_penalty()
    for kind, path in product(penalties.kinds(), PATHS):
        penalties.observe(kind, path, "pp", length=3, times=1 if path == "speculative" else 2)


@scenario("server-limit-cache-bytes", faulty_in=">=0.31.0")
def test_the_prompt_cache_keeps_to_its_bytes() -> None:
    """--prompt-cache-bytes holds for seeded and speculative requests, as for batched ones."""
    for path in PATHS:
        flag_limits.observe(["prompt-cache-bytes"], path)


@scenario("server-limit-concurrency", faulty_in=">=0.30.7")
def test_no_more_requests_decode_than_allowed() -> None:
    """With --decode-concurrency 2, at most two requests decode at once."""
    flag_limits.observe(["decode-concurrency"], "batched")


@scenario("server-limit-others")
def test_the_other_limits() -> None:
    """--prompt-cache-size, --prompt-concurrency, --prefill-step-size and --max-tokens hold."""
    others = ["prompt-cache-size", "prompt-concurrency", "prefill-step-size", "max-tokens"]
    for path in PATHS:
        flag_limits.observe([*filter(flag_limits.has_flag, others)], path)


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


def control_penalty() -> None:
    (found,), _ = penalties.replies("repetition", "batched", "", "completions")
    control(found == "p", "a token that the prompt lacks is not penalised")
