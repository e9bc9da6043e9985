"""Neither work nor memory grows without bound."""

import pytest
from mlx_lm.generate import BatchGenerator

from stopgap_harness.kit import Inputs, control, expect, inputs, scenario, small_model
from stopgap_harness.kit.greedy_batches import advance

pytestmark = pytest.mark.usefixtures("uncompiled")

# The model reads the counters of only the first.
TWO_RECURRENT = {"num_hidden_layers": 3, "layer_types": ["conv", "conv", "full_attention"]}


@scenario("server-abandoned-request", faulty_in=">=0.30.7")
@inputs(
    "server", "lets_go_of_a_client", {"client": "closes", "path": "seeded"}, {"client": "closes"}
)
def test_a_client_that_has_gone_holds_nobody_up(named: Inputs) -> None:
    """A reply that is not streamed ends once its client has gone."""
    named.expect()


@scenario("server-half-closed-client")
@inputs(
    "server",
    "says_what_the_model_said",
    {"client": "half closes"},
    {"client": "half closes", "route": "chat/completions, streamed"},
)
def test_a_client_that_still_listens_is_served(named: Inputs) -> None:
    """A client that closes its sending side after its request gets its whole reply."""
    named.expect()


@scenario("recurrent-graph-growth", faulty_in=">=0.31.3")
@inputs(
    "model",
    "keeps_its_graph_bounded",
    {"trial": "long batch", "arch": "lfm2", "prompt": 1, "switches": TWO_RECURRENT},
)
def test_the_graph_of_a_recurrent_cache(named: Inputs) -> None:
    """While a hybrid model decodes a short prompt beside a long one, no lazy graph grows."""
    named.expect()


@scenario("offset-graph-growth", faulty_in=">=0.30.7")
@inputs("model", "keeps_its_graph_bounded", {"trial": "long batch", "arch": "smollm3"})
def test_the_graph_of_an_offset(named: Inputs) -> None:
    """Nor does it with smollm3, of whose layers some have no use for their offsets."""
    named.expect()


@scenario(
    "batch-kv-limit",
    faulty_in=">=0.30.7,!=0.31.2,!=0.31.3",
    links=["https://github.com/ml-explore/mlx-lm/issues/1343"],
)
def test_a_batch_keeps_to_max_kv_size() -> None:
    """With llama and max_kv_size=8, a batch holds at most 8 positions of a request."""
    control(positions_held("qwen3") <= 8, "qwen3 keeps to the limit")
    expect(max(positions_held("llama"), 8), 8, "positions held after a prompt of 6 and 20 tokens")


def positions_held(arch: str) -> int:
    batch = BatchGenerator(small_model(arch), max_kv_size=8)
    batch.insert([[1, 2, 3, 4, 5, 6]], max_tokens=[20])
    *_, last = (response for _ in range(24) for response in advance(batch))
    control(bool(last.finish_reason), "the request ends")
    return int(max(min(layer.offset, layer.keys.shape[2]) for layer in last.prompt_cache))
