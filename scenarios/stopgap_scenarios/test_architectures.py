"""Faults of one architecture each, and of quantized caches, as the hunt's trials show them."""

import importlib.util
from typing import Any

import mlx_lm
import pytest
from packaging.version import Version

from stopgap_harness.kit import require, scenario
from stopgap_harness.kit.models.config_widths import widened
from stopgap_harness.kit.models.small import usual_config
from stopgap_harness.kit.trials.replays import expect_agreement
from stopgap_harness.wire.cases import Case

pytestmark = pytest.mark.usefixtures("uncompiled")


@scenario("afm7-batch-offset", faulty_in=">=0.30.7")
def test_afm7_counts_positions_without_the_padding() -> None:
    """With afm7, a longer prompt in the batch does not change a reply."""
    # Up to 0.31.3 it cannot run a batch at all.
    try_case("afm7", "churn", "ValueError", requests=together([1, 2], [11, 12, 13]), step=2048)


@scenario("phi3small-causal-mask", faulty_in=">=0.32.1")
def test_phi3small_does_not_see_later_tokens() -> None:
    """With phi3small, which adds its mask where it should select by it, a cache changes nothing."""
    require_phi3small()
    try_case("phi3small", "cached", prompt=[1], length=2, step=2048)


@scenario("phi3small-batch", faulty_in=">=0.32.1")
def test_phi3small_runs_a_batch() -> None:
    """With phi3small, three requests in a batch get their replies."""
    require_phi3small()
    try_case("phi3small", "churn", "ValueError", requests=together([1], [11], [21]), step=2048)


@scenario("plamo3-window", faulty_in=">=0.32.0")
def test_plamo3_has_one_size_of_window() -> None:
    """With plamo3, decoding past the window equals a pass with no cache."""
    require(has("plamo3"), "plamo3", since="0.32.0")
    try_case("plamo3", "cached", prompt=[1, 2, 3, 4, 5, 6, 7, 8], length=2, step=2048)


@scenario("gemma3n-uncached", faulty_in=">=0.30.7")
def test_gemma3n_shares_its_keys_without_a_cache() -> None:
    """With gemma3n, a pass with no cache, as in training or scoring, equals decoding."""
    try_case("gemma3n", "cached", prompt=[1], length=1, step=2048)


@scenario("gpt-bigcode-batch", faulty_in=">=0.30.7")
def test_gpt_bigcode_runs_a_batch() -> None:
    """With gpt_bigcode, two requests in a batch get their replies."""
    try_case("gpt_bigcode", "churn", "ValueError", requests=together([1], [11]), step=2048)


@scenario("longcat-short-prompt", faulty_in=">=0.30.7")
def test_longcat_takes_a_prompt_shorter_than_its_ngrams() -> None:
    """With longcat_flash_ngram, a prompt of one token can join a batch."""
    requests = [*together([11], length=2), *together([1], arrives=1)]
    try_case("longcat_flash_ngram", "churn", "ValueError", requests=requests, step=2048)


@scenario("deepseek-v41-saved-cache", faulty_in=">=0.32.0")
def test_deepseek_v41_loads_its_saved_cache() -> None:
    """With deepseek_v41, going on from a cache that was saved and loaded equals a cold run."""
    require(has("deepseek_v41"), "deepseek_v41", since="0.32.0")
    try_case("deepseek_v41", "save", "KeyError", prompt=[1], length=1, more=[41])


@scenario("recurrent-gemma-late-arrival", faulty_in=">=0.31.2")
def test_recurrent_gemma_takes_a_late_request() -> None:
    """With recurrent_gemma, a request that joins a prefill under way gets its own reply."""
    requests = [*together([1, 2]), *together([11], arrives=1)]
    try_case("recurrent_gemma", "churn", requests=requests, step=2048)


@scenario(
    "kv-bits-sliding-window",
    faulty_in=">=0.30.7",
    links=["https://github.com/ml-explore/mlx-lm/issues/1573"],
)
def test_a_window_stays_unquantized() -> None:
    """With gemma3_text and kv_bits, there is a reply: what cannot be quantized stays as it is."""
    quantized("gemma3_text", "NotImplementedError")


@scenario(
    "kv-bits-nested",
    faulty_in=">=0.30.7",
    links=["https://github.com/ml-explore/mlx-lm/issues/1584"],
)
def test_a_cache_inside_a_list_is_quantized() -> None:
    """With falcon_h1 and kv_bits, the attention cache inside a CacheList is quantized."""
    quantized("falcon_h1")


@scenario("kv-bits-latent-attention", faulty_in=">=0.30.7")
def test_latent_attention_takes_kv_bits() -> None:
    """With deepseek_v3, whose attention works on a latent cache, kv_bits gives a reply."""
    quantized("deepseek_v3", "AttributeError")


@scenario("kv-bits-own-attention", faulty_in=">=0.30.7")
def test_attention_of_its_own_takes_kv_bits() -> None:
    """With gemma2 and phi, which handle the cached keys themselves, kv_bits gives a reply."""
    quantized("gemma2", "TypeError")
    quantized("phi", "AttributeError")


def has(arch: str) -> bool:
    return importlib.util.find_spec(f"mlx_lm.models.{arch}") is not None


def require_phi3small() -> None:
    """Earlier, it writes outside its logits, which can crash the process."""
    is_safe = Version(mlx_lm.__version__) >= Version("0.32.1")
    require(is_safe, "phi3small that can be run", since="0.32.1")


def together(*prompts: list[int], length: int = 1, arrives: int = 0) -> list[dict[str, Any]]:
    return [{"prompt": each, "length": length, "arrives": arrives} for each in prompts]


def quantized(arch: str, raises: str | None = None) -> None:
    try_case(arch, "quantized", raises, prompt=[1, 2, 3], length=2, start=0)


def try_case(arch: str, trial: str, raises: str | None = None, **arguments: Any) -> None:
    """The control is in finding the configuration: the model runs, and a fault would show."""
    config = widened(arch, usual_config(arch)) if trial == "quantized" else usual_config(arch)
    expect_agreement(Case(arch, config, 0, trial, arguments, None if raises else "reply", raises))
