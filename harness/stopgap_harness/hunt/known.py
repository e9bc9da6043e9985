"""Which scenario covers a finding."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from stopgap_harness.records.hunts import Finding
from stopgap_harness.wire.architectures import RECURRENT
from stopgap_harness.wire.cases import ORACLE_OF


class _Signature(NamedTuple):
    """How a fault shows in a hunt. What is left empty can be anything."""

    scenario: str
    trials: Collection[str]
    faults: Collection[str] = ()  # The comparisons that differ, or the exceptions.
    archs: Collection[str] = ()
    cache: str | None = None

    def fits(self, finding: Finding) -> bool:
        case = finding.case
        return (
            case.trial in self.trials
            and (not self.faults or (case.differs or case.raises) in self.faults)
            and (not self.archs or case.arch in self.archs)
            and self.cache in (None, *finding.caches)
        )


_BATCH, _QUANTIZED = ("churn", "checkpoint", "turns"), ("quantized",)
_UNQUANTIZED = ORACLE_OF.keys() - {*_QUANTIZED, "respelled"}
_WRONG = ("reply", "resumed", "continued")
_UNEVEN_CACHES = ("afm7", "gemma3n", "gemma4", "gemma4_text", "iquestloopcoder")
_LATENT = (
    *("bailing_hybrid", "bailing_moe_v3", "deepseek_v3", "glm4_moe_lite", "mistral4"),
    *("kimi_k25", "kimi_k3", "kimi_linear", "kimi_vl"),
)
# transformers saves some key of these under another name, or only as a list of layers.
_RENAMED_KEYS = (
    *("bailing_hybrid", "cohere2", "exaone", "gemma4", "gemma4_text", "mellum", "minimax_m3_vl"),
    *("qwen3_5", "qwen3_5_moe", "qwen3_moe", "qwen3_next", "qwen3_vl_moe", "step3p5"),
)
_OWN_ATTENTION = ("afm7", "gemma2", "phi", "phi3small", "phixtral", "plamo", "plamo2", "stablelm")

# These count only if apply() mends the finding.
_PATCHED = (
    _Signature("padding-jamba", _BATCH, archs=["jamba"]),
    _Signature("padding-qwen3-next", _BATCH, archs=["qwen3_next"]),
    _Signature("padding-granite", _BATCH, archs=["granitemoehybrid"]),
    _Signature("padding-recurrent", _BATCH, archs=RECURRENT),
    _Signature("config-rope-parameters", ["respelled"]),
    _Signature("gemma2-batch-mask", _BATCH, archs=["gemma2"]),
    _Signature("prompt-cache-slid-chunk", ["fetch"], ["reply"], cache="ChunkedKVCache"),
    _Signature("prompt-cache-slid-trim", ["trim"], ["reply"], cache="ChunkedKVCache"),
    _Signature("speculative-cache-length", ["speculation"], ["continued"]),
    _Signature("speculative-cache-split", ["speculation"], archs=_UNEVEN_CACHES),
    _Signature("speculative-sliding-window", ["speculation"], ["reply"], cache="RotatingKVCache"),
)
_UNPATCHED = (
    _Signature("afm7-batch-offset", _BATCH, _WRONG, ["afm7"]),
    _Signature("phi3small-causal-mask", _UNQUANTIZED, _WRONG, ["phi3small"]),
    _Signature("phi3small-batch", _BATCH, ["ValueError"], ["phi3small"]),
    _Signature("plamo3-window", _UNQUANTIZED, _WRONG, ["plamo3"]),
    _Signature("gemma3n-uncached", ["cached"], _WRONG, ["gemma3n"]),
    _Signature("gpt-bigcode-batch", _BATCH, ["ValueError"], ["gpt_bigcode"]),
    # Its smallest padded prompt is also too short, so apply() turns a wrong reply into the crash.
    _Signature("longcat-short-prompt", _BATCH, [*_WRONG, "ValueError"], ["longcat_flash_ngram"]),
    _Signature("deepseek-v41-saved-cache", ["save"], ["KeyError"], ["deepseek_v41"]),
    _Signature("recurrent-gemma-late-arrival", ["churn"], _WRONG, ["recurrent_gemma"]),
    _Signature(
        "kv-bits-sliding-window", _QUANTIZED, ["NotImplementedError"], cache="RotatingKVCache"
    ),
    _Signature(
        "config-renamed-keys",
        ["respelled"],
        ["IndexError", "TypeError", "ValueError"],
        _RENAMED_KEYS,
    ),
    _Signature("kv-bits-nested", _QUANTIZED, ["layers"]),
    _Signature("kv-bits-latent-attention", _QUANTIZED, ["AttributeError"], _LATENT),
    _Signature(
        "kv-bits-own-attention", _QUANTIZED, ["AttributeError", "TypeError"], _OWN_ATTENTION
    ),
)


def candidates_for(finding: Finding) -> list[str]:
    """The scenarios that show such a fault. One counts only if the target violates it."""
    signatures = (*(_PATCHED if finding.mended else ()), *_UNPATCHED)
    fitting = [each.scenario for each in signatures if each.fits(finding)]
    # A project may have taken in the finding's own scenario file.
    return [finding.id, *fitting, *_by_arguments(finding)]


def _by_arguments(finding: Finding) -> Iterator[str]:
    """Unpatched faults that any architecture can have. Only wrong replies count."""
    case = finding.case
    if case.trial == "checkpoint":
        if case.differs == "resumed" and len(case.arguments["prompts"]) > 1:
            yield "checkpoint-isolation"
        if case.differs == "reply" and case.arguments["tail"] > 1:
            yield "checkpoint-own-reply"
    # That fault takes a cache's spare room for tokens.
    if case.differs and finding.needs_spare_room:
        yield "chunked-cache-live-tokens"
