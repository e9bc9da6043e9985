"""A real architecture with its switches, tiny, in one of the hunt's trials."""

import dataclasses
import importlib
import json
import pkgutil
import threading
from functools import cache, partial
from typing import Any, NamedTuple

import mlx.core as mx
from hypothesis import strategies as st
from mlx_lm import models

from stopgap_harness.kit.checks import NotApplicable, expect, require
from stopgap_harness.kit.greedy import decode
from stopgap_harness.kit.greedy_batches import has_checkpoints
from stopgap_harness.kit.models.config_values import VOCABULARY
from stopgap_harness.kit.models.config_widths import widened
from stopgap_harness.kit.models.folders import ADAPTERS, LAYOUTS, loaded, loaded_to_serve
from stopgap_harness.kit.models.small import build_to_run, usual_config
from stopgap_harness.kit.models.weights import build
from stopgap_harness.kit.trials import batches, oracles, spellings
from stopgap_harness.kit.uncompiled import uncompiled_on_cpu
from stopgap_harness.kit.workloads.threads import (
    THREADS,
    on_another_thread,
    require_generation_here,
)
from stopgap_harness.kit.workloads.workload import Dimensions, Given, Workload
from stopgap_harness.wire.architectures import RECURRENT
from stopgap_harness.wire.observations import DTYPES

Arguments = dict[str, Any]

# Between them, each kind of cache: plain, sliding, chunked, recurrent, nested and shared.
_ARCHITECTURES = [
    *("qwen3", "gemma3_text", "olmo3", "llama4", "gemma2", "smollm3", "afm7", "deepseek_v32"),
    *("jamba", "lfm2", "qwen3_next", "granitemoehybrid", "falcon_h1", *RECURRENT),
]
# Numbers that choose a branch, as a configuration's booleans do.
_CHOICES: Dimensions = {"num_key_value_heads": [1, 4], "attn_layer_offset": [0]}
# Windows and chunks are 8 tokens, and caches grow 256 at a time.
_SIZES: Dimensions = {
    "prompt": [4, 1, 2, 3, 6, 7, 8, 9, 12, 16, 17, 20, 254, 260],
    "length": [2, 1, 3, 4, 6, 10],
    "step": [2048, 8, 5, 4, 3, 2],
    # The prompts of the other requests in a batch.
    "beside": [[12], [], [1], [3], [4], [8], [9], [12, 4], [5, 12], [2, 20], [12, 12, 5]],
    "is_last": [False, True],
    "they_arrive": [0, 1, 2, 4, 6],
    "they_stay": [None, 1, 2, 4],
    "tail": [1, 2, 3],
    "cut": [0, 1, 2, 3, 4, 5, 8, 9, 12, 19],
    "more": [3, 0, 1, 5, 8, 10],
    "draft": [100, 0, 0.2],  # Seldom right, always, and at times.
    "drafts": [2, 1, 3, 0, 5, 9],
    "spare": [0, 3],  # With some, the caller stops early, as at a stop word.
    "warm": [0, 1, 3, 6, 8, 12, 20],  # Tokens that the caches hold at the start.
    "start": [0, 6],
    "turns_over": [False, True],
}
_CACHE_OPTIONS: Dimensions = {
    "max_kv_size": [None, 8],
    "quantized_from": [None, 0, 5, 6, 9],
    "gives_caches": [None, False],
    "prefill_step_size": [None, 2],
    "always_says": [None, 0],
}
# Each takes other code, and none may change a reply: that window never fills.
_BATCH_OPTIONS: Dimensions = {
    "batch_options": [
        {},
        {"max_kv_size": 512},
        {"prefill_batch_size": 1},
        {"prefill_batch_size": 2, "completion_batch_size": 2},
    ]
}
_OF_TRIAL = {
    "cached": "prompt length step",
    "churn": "prompt length step beside is_last they_arrive they_stay",
    "checkpoint": "prompt step beside is_last tail",
    "turns": "prompt length beside is_last more",
    "trim": "prompt length cut more",
    "save": "prompt length more",
    "fetch": "prompt length cut more",
    "speculation": "prompt length draft drafts spare warm",
    "quantized": "prompt length start",
    "long batch": "prompt beside turns_over",
    "own batch": "prompt beside",
    "own batch, quantized": "prompt beside",
}
_REPLIES = ("reply", "resumed", "continued")  # Of what a trial compares.
# Trials of loading. Each model file does its own, so these take every architecture.
_OF_LOADING = ("respelled", "handed over")
_EVERY_ARCHITECTURE = [each.name for each in pkgutil.iter_modules(models.__path__)]


class Session(NamedTuple):
    faults: dict[str, str]  # By what was compared.
    replies: list[Any]
    is_close: bool = False  # Each fault is no larger than what an 8-bit cache would cause.


def _tokens(count: int, row: int = 0) -> list[int]:
    """Only lengths are drawn, which leaves little to shrink. Rows differ from their first token."""
    return [1 + (10 * row + at) % (VOCABULARY - 1) for at in range(count)]


def arguments_of(given: Given) -> Arguments:
    """For the function of kit/trials/oracles.py that `trial` names."""
    sizes = [given.prompt, *given.beside]
    prompts = [_tokens(size, row) for row, size in enumerate(sizes)]
    order, step = -1 if given.is_last else 1, given.step if given.prompt < 99 else 2048
    single = {"prompt": prompts[0], "length": given.length}
    more = {"more": _tokens(max(given.more, given.trial != "fetch"), 4)}
    match given.trial:
        case "cached":
            return single | {"step": step}
        case "churn":
            stay = {"leaves": given.they_arrive + given.they_stay} if given.they_stay else {}
            others = [{"prompt": each, "arrives": given.they_arrive} | stay for each in prompts[1:]]
            rows = [{"prompt": prompts[0], "arrives": 0}, *others][::order]
            requests = [row | {"length": given.length} for row in rows]
            return {"requests": requests, "step": step, **given.batch_options}
        case "checkpoint":
            longer = [_tokens(size + given.tail, row) for row, size in enumerate(sizes)]
            return {"prompts": longer[::order], "tail": given.tail, "step": step}
        case "turns":
            added = [more["more"], *(_tokens(size, 5) for size in given.beside)]
            return {"prompts": prompts[::order], "length": given.length, "more": added[::order]}
        case "trim" | "fetch":
            return single | {"cut": min(given.cut, given.prompt + given.length - 1)} | more
        case "save":
            return single | more
        case "speculation":
            names = ["draft", "drafts", "spare", "warm", *_CACHE_OPTIONS]
            options = {name: value for name in names if (value := getattr(given, name)) is not None}
            return single | {"prompt": _tokens(given.warm + given.prompt)} | options
        case "quantized":
            return single | {"start": given.start}
        case "long batch":
            return {"prompts": prompts, "turns_over": given.turns_over, **given.batch_options}
    return {"prompts": prompts}


def hunted(trial: str) -> st.SearchStrategy[Arguments]:
    """For a hunt, which draws every size of a trial at once."""
    # Hypothesis shrinks towards the first value, and a finding should be the smallest.
    values = {**_SIZES, **{name: sorted(_SIZES[name]) for name in ("prompt", "length")}}
    sizes = {name: st.sampled_from(values[name]) for name in _OF_TRIAL[trial].split()}
    if "beside" in sizes:
        short = st.sampled_from([size for size in values["prompt"] if size < 99])
        sizes["beside"] = st.lists(short, min_size=1, max_size=3)
    inputs = st.fixed_dictionaries(sizes | {"trial": st.just(trial)})
    return inputs.map(lambda input: arguments_of(MODEL.given(input)))


@cache
def switches_of(arch: str) -> list[dict[str, Any]]:
    """Each boolean of the configuration turned over, each factor of 1 doubled, and so on."""
    try:
        with uncompiled_on_cpu():
            config = usual_config(arch)
        args = importlib.import_module(f"mlx_lm.models.{arch}").ModelArgs
    except (Exception, SystemExit):
        return [{}]
    values = {each.name: each.default for each in dataclasses.fields(args)}
    values |= config.get("text_config", config)
    turned = [{key: not value} for key, value in values.items() if isinstance(value, bool)]
    chosen = [{key: each} for key in _CHOICES if key in values for each in _CHOICES[key]]
    scaled = [{key: 2.0} for key, value in values.items() if repr(value) == "1.0"]
    return [{}, *turned, *scaled, *chosen]


def _varied(given: Given) -> Dimensions:
    if given.trial in _OF_LOADING:
        names = ["any_arch", "rope", *["adapter", "is_lazy"] * (given.trial == "handed over")]
        loading = {name: MODEL.dimensions[name] for name in names}
        return loading | {"switches": switches_of(given.any_arch or given.arch)}
    sizes = {name: _SIZES[name] for name in _OF_TRIAL[given.trial].split()}
    usual = {
        name: MODEL.dimensions[name] for name in ("arch", "layout", "dtype", "trial", "thread")
    }
    options = {
        "speculation": _CACHE_OPTIONS,
        "churn": _BATCH_OPTIONS,
        "long batch": _BATCH_OPTIONS,
    }.get(given.trial, {})
    return {**usual, "switches": switches_of(given.arch), **sizes, **options}


@cache
def _model(
    arch: str, switches: str, layout: str, is_wide: bool, dtype: str, blur: float, thread: int
) -> Any:
    """One for each thread, since a model may hold arrays that only its own can evaluate."""
    try:
        config = spellings.changed(usual_config(arch), json.loads(switches))
        config = widened(arch, config) if is_wide else config
        if layout:
            model = loaded(config, build(arch, config, 0, blur), layout)
        else:
            model = build_to_run(arch, config, 0, blur)
        _narrow(model, dtype)
        mx.eval(model(mx.array([[1]])))
    except Exception as error:
        raise NotApplicable(f"{arch} does not build so: {error}") from error
    return model


def _narrow(model: Any, dtype: str) -> None:
    has_experts = any(type(each).__name__ == "SwitchLinear" for each in model.modules())
    # There MLX raises in the middle of an evaluation, which can corrupt its memory.
    if has_experts and dtype != DTYPES[0] and mx.default_device() == mx.cpu:
        raise TypeError("on the CPU, experts take only float32")
    model.set_dtype(getattr(mx, dtype))


def _run(given: Given) -> Session:
    require_generation_here()
    if given.trial in _OF_LOADING:
        with uncompiled_on_cpu():
            return _session_of(_loading(given))
    require(given.trial != "checkpoint" or has_checkpoints(), "checkpoints", since="0.31.0")
    arguments = arguments_of(given)
    is_quantized = given.trial.endswith("quantized") or "quantized_from" in arguments

    def model(blur: float) -> Any:
        return _model(
            given.arch,
            json.dumps(given.switches),
            given.layout,
            given.is_wide or is_quantized,
            given.dtype,
            blur,
            threading.get_ident(),
        )

    session_of = _session_of if given.dtype == DTYPES[0] else _rounded_session_of
    with uncompiled_on_cpu():
        if given.trial == "long batch":
            return Session({"graph": batches.growth_of_graph(model(0), **arguments)}, [])
        if given.trial.startswith("own batch"):
            return session_of(batches.own_batch(model(0), arguments["prompts"], is_quantized))
        if "draft" in arguments:
            arguments["draft"] = model(arguments["draft"])
        return session_of(getattr(oracles, given.trial)(model(0), **arguments))


def _session_of(pairs: oracles.Pairs) -> Session:
    faults, replies, is_close = dict[str, str](), [], True
    for what, found, expected in pairs:
        if fault := oracles.fault_in(what, found, expected):
            faults.setdefault(what, fault)
            is_close &= what in _REPLIES and not oracles.fault_in("rounded", found, expected)
        if what in ("reply", "rounded"):
            replies.append([[t, row[t].item(), row[1].item()] for t, row in found])
    return Session(faults, replies, is_close and bool(faults))


def _rounded_session_of(pairs: oracles.Pairs) -> Session:
    """In a narrow type, two right replies need not agree. Only a patch's own change shows."""
    steps = [step for what, found, _ in pairs if what in (*_REPLIES, "rounded") for step in found]
    read = [[t, row.astype(mx.float32).sum().item(), str(row.dtype)] for t, row in steps]
    return Session({}, read)


def _loading(given: Given) -> oracles.Pairs:
    arch = given.any_arch or given.arch
    try:
        config = spellings.changed(usual_config(arch), given.switches)
        if given.trial == "respelled":
            config, saved = spellings.with_rope(arch, config, given.rope)
        else:
            config = spellings.changed(config, spellings.rope_keys(arch, given.rope))
        built = build(arch, config)
        load = partial(loaded_to_serve, config, built, given.adapter, given.is_lazy)
        right = decode(load(), _tokens(4), 2)
    except (Exception, SystemExit) as error:  # A model's module may exit when it is imported.
        raise NotApplicable(f"{arch} does not load so: {error}") from error
    if given.trial == "respelled":
        yield from oracles.respelled(built, config, saved)
        return
    mx.eval(built.parameters())
    yield "reply", decode(on_another_thread(load), _tokens(4), 2), right


MODEL = Workload(
    "model",
    {
        "arch": _ARCHITECTURES,
        "switches": [{}],
        "layout": [None, *LAYOUTS],  # Of the folder that it is loaded from.
        "is_wide": [False, True],  # With heads that can be quantized.
        "dtype": DTYPES,
        "trial": [*_OF_TRIAL, *_OF_LOADING],
        "rope": [*spellings.ROPES],
        "any_arch": [None, *_EVERY_ARCHITECTURE],  # For a trial of loading, in place of `arch`.
        "adapter": [None, *ADAPTERS],
        "is_lazy": [False, True],
        "thread": THREADS,
        **_SIZES,
        **_CACHE_OPTIONS,
        **_BATCH_OPTIONS,
    },
    _run,
    answer=lambda session: session.replies,
    varied=_varied,
    is_close=lambda session: session.is_close,
    ways=("trial",),
)


def _expect_no_fault(session: Session, *compared: str) -> None:
    for what in compared:
        expect(session.faults.get(what, ""), "", f"the fault in {what!r}")


@MODEL.rule
def gives_the_plain_reply(given: Given, session: Session) -> None:
    _expect_no_fault(session, "reply", "resumed", "rounded")


@MODEL.rule
def leaves_whole_caches(given: Given, session: Session) -> None:
    _expect_no_fault(session, "continued", "lengths", "layers")


@MODEL.rule
def keeps_its_graph_bounded(given: Given, session: Session) -> None:
    _expect_no_fault(session, "graph")
