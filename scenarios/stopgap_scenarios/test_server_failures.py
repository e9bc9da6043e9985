"""A client, and a load balancer, learn that generation has failed."""

from stopgap_harness.kit import Inputs, inputs, scenario


@scenario("server-reports-failed-step", faulty_in=">=0.30.7")
@inputs(
    "server",
    "answers_as_it_should",
    {"failure": "RuntimeError", "path": "seeded"},
    {"failure": "RuntimeError", "route": "chat/completions, streamed"},
    {"failure": "RuntimeError", "neighbours": "one", "repeats": 2},
)
def test_a_failure_in_mid_reply_is_reported(named: Inputs) -> None:
    """A reply that fails after its first tokens ends in an error status, or an error event."""
    named.expect()


@scenario("server-health-failed-step", faulty_in=">=0.30.7,<0.32.0")
@inputs("server", "says_when_it_is_down", {"failure": "every pass", "repeats": 4})
def test_health_says_that_nothing_is_served(named: Inputs) -> None:
    """While every forward pass raises, /health answers 503."""
    named.expect()


@scenario("server-health-recovers", faulty_in=">=0.30.7")
@inputs(
    "server",
    "says_when_it_is_up_again",
    {"failure": "every pass", "path": "seeded"},
    {"failure": "every pass"},
)
def test_health_follows_the_model(named: Inputs) -> None:
    """With a seed too /health turns 503, and it turns 200 again with no request in between."""
    named.expect()
