"""A client learns that its request has failed."""

from itertools import product

from stopgap_harness.kit import control, expect, scenario, violation
from stopgap_harness.kit.http.failures import CutShort, Dropped, Refused, ServerDown
from stopgap_harness.kit.http.reciter import reciter
from stopgap_harness.kit.http.routes import CHAT_ROUTES
from stopgap_scenarios.generated.failed_steps import expect_true_health


@scenario("server-reports-failed-step", faulty_in=">=0.30.7")
def test_a_failure_in_mid_reply_is_reported() -> None:
    """A reply that fails after its first tokens ends in an error status, or an error event."""
    for path, route in product(["seeded", "batched"], CHAT_ROUTES):
        control(
            reciter(path).say("abc", route).text == "abc", "a reply that does not fail is whole"
        )
        try:
            reciter(path).say([*"abc", RuntimeError("planted")], route)
        except Refused:
            expect(reciter(path).say("abc", route).text, "abc", "the next reply")
        except (CutShort, Dropped, ServerDown) as failure:
            violation(f"{failure} ({path}, {route})")
        else:
            violation(f"the reply ends as if nothing had failed ({path}, {route})")


@scenario("server-health-failed-step", faulty_in=">=0.30.7,<0.32.0")
def test_health_says_that_nothing_is_served() -> None:
    """While every forward pass raises, /health answers 503."""
    expect_true_health("batched", "completions", times=3, must_recover=False)


@scenario("server-health-recovers", faulty_in=">=0.30.7")
def test_health_follows_the_model() -> None:
    """With a seed too /health turns 503, and it turns 200 again with no request in between."""
    for path in ("seeded", "batched"):
        expect_true_health(path, "completions", times=1, must_recover=True)
