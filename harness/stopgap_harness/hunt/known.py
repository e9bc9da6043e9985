"""Which scenario covers a finding."""

from collections.abc import Collection
from typing import NamedTuple

from stopgap_harness.hunt.results import Finding


class _Signature(NamedTuple):
    """Every part that is given must match."""

    scenario: str
    trials: Collection[str] = ()
    ending: str | None = None  # The comparison that differs, or the exception.
    archs: Collection[str] = ()
    cache: str | None = None
    # Where one of our patches covers the scenario, what it leaves is some other fault.
    must_be_mended: bool = True


_BATCH = ("churn", "checkpoint", "turns")
_RECURRENT = (
    "baichuan_m1",
    "bailing_moe_linear",
    "mamba",
    "nemotron_h",
    "olmo_hybrid",
    "recurrent_gemma",
    "rwkv7",
)
_UNEVEN_CACHES = ("afm7", "gemma3n", "gemma4", "gemma4_text", "iquestloopcoder")

_SIGNATURES = (
    _Signature("padding-jamba", _BATCH, archs=["jamba"]),
    _Signature("padding-qwen3-next", _BATCH, archs=["qwen3_next"]),
    _Signature("padding-granite", _BATCH, archs=["granitemoehybrid"]),
    _Signature("padding-recurrent", _BATCH, archs=_RECURRENT),
    _Signature("prompt-cache-slid-chunk", ["fetch"], "reply", cache="ChunkedKVCache"),
    _Signature("prompt-cache-slid-trim", ["trim"], "reply", cache="ChunkedKVCache"),
    _Signature("speculative-cache-length", ["speculation"], "continued"),
    _Signature("speculative-cache-split", ["speculation"], archs=_UNEVEN_CACHES),
    _Signature("speculative-sliding-window", ["speculation"], "reply", cache="RotatingKVCache"),
    _Signature("checkpoint-isolation", ["checkpoint"], "resumed", must_be_mended=False),
    _Signature("checkpoint-own-reply", ["checkpoint"], "reply", must_be_mended=False),
    _Signature("chunked-cache-live-tokens", cache="ChunkedKVCache", must_be_mended=False),
)


def candidates_for(finding: Finding) -> list[str]:
    """The scenarios that show such a fault. One counts only if the target violates it."""
    case = finding.case
    alike = [
        each.scenario
        for each in _SIGNATURES
        if case.trial in (each.trials or [case.trial])
        and case.arch in (each.archs or [case.arch])
        and each.ending in (None, case.differs or case.raises)
        and each.cache in (None, *finding.caches)
        and (finding.mended or not each.must_be_mended)
    ]
    return [finding.id, *alike]  # A project may have taken in the finding's own scenario file.
