"""Which scenario covers a finding."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from stopgap_harness.records.hunts import Finding
from stopgap_harness.wire.architectures import RECURRENT


class _Signature(NamedTuple):
    """How a fault that we patch shows in a hunt. It counts only if apply() mends the finding."""

    scenario: str
    trials: Collection[str]
    differs: str | None = None
    archs: Collection[str] = ()
    cache: str | None = None


_BATCH = ("churn", "checkpoint", "turns")
_UNEVEN_CACHES = ("afm7", "gemma3n", "gemma4", "gemma4_text", "iquestloopcoder")

_SIGNATURES = (
    _Signature("padding-jamba", _BATCH, archs=["jamba"]),
    _Signature("padding-qwen3-next", _BATCH, archs=["qwen3_next"]),
    _Signature("padding-granite", _BATCH, archs=["granitemoehybrid"]),
    _Signature("padding-recurrent", _BATCH, archs=RECURRENT),
    _Signature("prompt-cache-slid-chunk", ["fetch"], "reply", cache="ChunkedKVCache"),
    _Signature("prompt-cache-slid-trim", ["trim"], "reply", cache="ChunkedKVCache"),
    _Signature("speculative-cache-length", ["speculation"], "continued"),
    _Signature("speculative-cache-split", ["speculation"], archs=_UNEVEN_CACHES),
    _Signature("speculative-sliding-window", ["speculation"], "reply", cache="RotatingKVCache"),
)


def candidates_for(finding: Finding) -> list[str]:
    """The scenarios that show such a fault. One counts only if the target violates it."""
    # A project may have taken in the finding's own scenario file.
    return [finding.id, *(_patched(finding) if finding.mended else ()), *_unpatched(finding)]


def _patched(finding: Finding) -> Iterator[str]:
    case = finding.case
    for each in _SIGNATURES:
        if (
            case.trial in each.trials
            and case.arch in (each.archs or [case.arch])
            and each.differs in (None, case.differs)
            and each.cache in (None, *finding.caches)
        ):
            yield each.scenario


def _unpatched(finding: Finding) -> Iterator[str]:
    """Faults that we do not patch. Only wrong replies count."""
    case = finding.case
    if case.trial == "checkpoint":
        if case.differs == "resumed" and len(case.arguments["prompts"]) > 1:
            yield "checkpoint-isolation"
        if case.differs == "reply" and case.arguments["tail"] > 1:
            yield "checkpoint-own-reply"
    # That fault takes a cache's spare room for tokens.
    if case.differs and finding.needs_spare_room:
        yield "chunked-cache-live-tokens"
