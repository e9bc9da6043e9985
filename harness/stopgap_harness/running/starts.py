"""The inputs to start from for a project's patch, chosen by what it replaces."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.wire.observations import Drawn, Input

# A dimension that an input mentions is tried at every value, so some stand at their first.
_ENGINE: list[Input] = [
    {"setting": "processor", "earlier": "ends"},
    {"setting": "sampler", "earlier": "is cancelled", "neighbours": 1, "stops": [[4, 5]]},
    {"setting": "processor", "neighbours": 2, "they_arrive": "a step before", "prompt": 9},
]
_SERVER: list[Input] = [
    {"said": "a<think>b</think>c.", "turn": "first", "neighbours": "one"},
    {"said": "aCALLb.", "tools": "offered", "route": "chat/completions, streamed"},
]
_SAMPLING: list[Input] = [{"shape": [3]}, {"use": "draws", "sampler": "temperature"}]
_TRIALS: list[Input] = [
    {"trial": "cached", "switches": {}, "prompt": 12, "layout": None},
    {"trial": "churn", "prompt": 9},
]
_OWN_BATCH: Input = {"trial": "own batch", "beside": []}
_QUANTIZED: list[Input] = [{"trial": "quantized"}, {"trial": "own batch, quantized"}]
# An architecture for each kind of cache, by a word in the name of its class.
_BY_CACHE = {
    "Plain": "qwen3",
    "Rotating": "gemma3_text",
    "Chunked": "llama4",
    "Arrays": "lfm2",
    "List": "falcon_h1",
}
_BATCHING = re.compile(r"Batch|Stop|Sequence")
_MOST_ARCHITECTURES = 3


def starts_for(patch: PatchInfo, names: Sequence[str], package: Path) -> list[Drawn]:
    """`names` are dotted, and `package` is the folder of the target's mlx_lm."""
    names = [*names, *{"generator": ["mlx_lm.generate.BatchGenerator"]}.get(patch.takes or "", ())]
    found = [each for name in names or ["mlx_lm.models"] for each in _starts(name, package)]
    if patch.takes == "model":  # The other workloads have models that stand in for any.
        found = [each for each in found if each.workload == "model"]
    return [each for at, each in enumerate(found) if each not in found[:at]]


def _starts(name: str, package: Path) -> Iterator[Drawn]:
    top, module, inner, *_ = [*name.split("."), "", ""]
    if top == "mlx_lm" and module == "models" and inner and inner not in ("cache", "base"):
        for arch in _architectures_using(inner, package / "models"):
            yield from (Drawn("model", each | {"arch": arch}) for each in [*_TRIALS, _OWN_BATCH])
    elif module == "tool_parsers":
        yield Drawn("calls", {"parser": inner})
    elif module == "sample_utils":
        yield from (Drawn("sampling", each) for each in _SAMPLING)
        yield Drawn("server", {"choice": "p or q", "penalty": ["repetition", 20]})
    elif module in ("server", "tokenizer_utils", "chat_templates"):
        yield from (Drawn("server", each) for each in _SERVER)
    else:
        yield from _of_shared_code(module, inner)


def _of_shared_code(module: str, inner: str) -> Iterator[Drawn]:
    if _BATCHING.search(inner):
        yield from (Drawn("engine", each) for each in _ENGINE)
        trials = [_TRIALS[1] | {"is_wide": True}]
    else:
        trials = [*_TRIALS, {"trial": "speculation"}, *_QUANTIZED]
    if module == "models":  # Some caches can be in a batch only with one row.
        trials.append(_TRIALS[1] | {"beside": []})
    kinds = sorted(_BY_CACHE, key=lambda kind: kind not in inner)
    for at, arch in enumerate(map(_BY_CACHE.get, kinds if module == "models" else kinds[:2])):
        yield from (Drawn("model", each | {"arch": arch}) for each in trials[: 1 if at else None])


def _architectures_using(module: str, models: Path) -> list[str]:
    """The module itself, unless it only holds parts. One that is absent is the patch's own."""
    file = models / f"{module}.py"
    if not file.is_file() or re.search(rb"^class Model\b", file.read_bytes(), re.MULTILINE):
        return [module]
    importing = re.compile(rf"^from \.{re.escape(module)} import".encode(), re.MULTILINE)
    users = [
        each.stem for each in sorted(models.glob("*.py")) if importing.search(each.read_bytes())
    ]
    return sorted(users, key=lambda arch: not arch.startswith(("qwen3", "llama")))[
        :_MOST_ARCHITECTURES
    ]
