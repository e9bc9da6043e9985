"""Records what a model predicts, or checks it against the record of another target.

A result is the figures, a `failure`, or the machine's `shortage`. As it reads the passages,
it sends {"passages": [done, of]}.
"""

import inspect
import json
import operator
import os
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from itertools import cycle, islice, takewhile
from pathlib import Path
from types import FrameType
from typing import Any

import mlx.core as mx
import mlx_lm
import numpy as np
from mlx_lm.generate import generate_step
from mlx_lm.models.cache import load_prompt_cache, save_prompt_cache
from mlx_lm.utils import load_model as load_folder

from stopgap_harness.kit import readings
from stopgap_harness.kit.batching.thinker import chat_prompt
from stopgap_harness.kit.greedy import Steps, tokens_of
from stopgap_harness.kit.models.config_values import VOCABULARY
from stopgap_harness.kit.models.configs import Config, shrunk
from stopgap_harness.kit.models.folders import store
from stopgap_harness.kit.models.scripted import Model, load_model, logprob_tolerance
from stopgap_harness.kit.models.small import small_config
from stopgap_harness.kit.models.weights import build
from stopgap_harness.kit.readings import Passage, Reading
from stopgap_harness.kit.uncompiled import uncompiled_on_cpu
from stopgap_harness.wire.replies import Errand
from stopgap_harness.wire.settings import Weights
from stopgap_harness.wire.shortages import shortage_behind
from stopgap_harness.worker.memory import peak_megabytes
from stopgap_harness.worker.session import Session

Figures = dict[str, Any]
OnPassage = Callable[[int, int], None]

_RECORD, _CACHE = "record.json", "cache.safetensors"
_REPLY_TOKENS = 16
_CHATS_IN_ONE_PASS = 2  # It doubles their cost.
_CACHED_TOKENS = 20  # In the cache that is saved.
_USUAL_STEP = 2048  # Of prefill.
_CACHE_GROWTH = 256  # mlx-lm's caches grow by so many tokens at a time.
_TIMES_THE_ROUNDING = 4
# A fault in the old target's cache looks like rounding, and must not hide a change.
_MOST_TIMES_THE_USUAL = 10


def read_all(session: Session) -> None:
    events = session.events
    for case in session.cases or ():
        events.begin([case])
        errand = Errand(**session.task[case])
        work = _check if errand.is_check else _record
        try:
            with uncompiled_on_cpu() if errand.arch else nullcontext():
                figures = work(errand, lambda *count: events.send(passages=count))
        except (Exception, SystemExit) as error:  # A model's module may exit when it is imported.
            failure = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            shortage = shortage_behind(error)
            figures = {"shortage": shortage} if shortage else {"failure": failure}
        events.finish(case, figures | {"worker_peak_mb": peak_megabytes()})
        mx.clear_cache()


def _record(errand: Errand, on_passage: OnPassage) -> Figures:
    folder, config = Path(errand.folder), None
    if errand.arch:
        config = small_config(errand.arch, errand.real)
        if errand.real and "architectures" in errand.real:  # The loader may choose by them.
            config |= {"architectures": errand.real["architectures"]}
        store(folder, config, build(errand.arch, config))
    passages: list[Passage] = []
    rounding, failures = [], []
    with _files_that_run() as ran:
        model = _load(errand)
        total = len(errand.prompts) + 1
        drawn = _tiny_passages() if errand.arch else _chats(model, errand.prompts)
        for number, (passage, steps) in enumerate(drawn, start=1):
            try:
                if not readings.has_numbers(rows := readings.read(model.module, passage, steps)):
                    raise ValueError("its output is not a number")
            except Exception as error:  # A fault with long prompts leaves the short ones.
                failures.append(error)
                continue
            np.savez(folder / f"{len(passages)}.npz", **vars(Reading.of(rows)))
            rounding += readings.rounding_in(rows, passage)
            passages.append(passage)
            on_passage(number, total)
    if not rounding:
        raise failures[0]
    usual = logprob_tolerance(model.module(mx.array([[0]])).dtype)
    tolerances = _TIMES_THE_ROUNDING * np.array([np.max(rounding), np.mean(rounding)])
    record = {
        "passages": [*map(asdict, passages)],
        "tolerances": tolerances.clip(usual, _MOST_TIMES_THE_USUAL * usual).tolist(),
        "end_tokens": _end_tokens(model),
        "has_cache": _save_cache(model.module, passages[0], folder / _CACHE),
    }
    (folder / _RECORD).write_text(json.dumps(record))
    left_out = f"{len(failures)} of {number} passages raise" if failures else None
    if shortage := next(filter(None, map(shortage_behind, failures)), None):
        left_out = f"{len(failures)} of {number} passages are left out: {shortage}"
    return {"config": config, "ran": sorted(ran), "left_out": left_out}


def _check(errand: Errand, on_passage: OnPassage) -> Figures:
    folder = Path(errand.folder)
    record = json.loads((folder / _RECORD).read_text())
    passages = [Passage(**each) for each in record["passages"]]
    gaps, decoded_gaps, kept, divergences, parting = [], [], [], [], []
    with _files_that_run() as ran:
        model = _load(errand)
        for number, passage in enumerate(passages):
            rows = readings.read(model.module, passage)
            before = Reading(**np.load(folder / f"{number}.npz"))
            gaps += before.gaps(rows).tolist()
            decoded_gaps += gaps[-len(passage.reply) :]
            divergences += before.divergences(rows).tolist()
            kept.append(before.keeps_top_token(rows))
            if rows[-len(passage.reply) :].argmax(axis=1).tolist() != passage.reply:
                parting.append(passage)
            on_passage(number + 1, len(passages))
        reworded = [p for p in passages if p.text and chat_prompt(model, p.text) != p.prompt]
    largest, mean = record["tolerances"]
    in_decoding, anywhere = (max(g) > largest or np.mean(g) > mean for g in (decoded_gaps, gaps))
    differing = {
        "distributions": in_decoding,
        "distributions, though not in decoding": anywhere and not in_decoding,
        "prompt tokens": bool(reworded),
        "end tokens": _end_tokens(model) != record["end_tokens"],
    }
    differences = [name for name, differs in differing.items() if differs]
    suspects = [p for p in passages if p in parting or p in reworded or differing["end tokens"]]
    figures = {
        "ran": sorted(ran),
        "differences": differences,
        "same_top_token": round(float(np.concatenate(kept).mean()), 3),
        "largest_gap": _rounded(max(gaps)),
        "tolerance": _rounded(largest),
        "mean_kl": _rounded(np.mean(divergences)),
        "positions": len(gaps),
        **_first_different(model, suspects),
    }
    if record["has_cache"]:
        trouble = _trouble_with_cache(model.module, passages[0], folder / _CACHE, largest)
        figures |= {"saved_cache": not trouble, "saved_cache_reason": trouble}
    return figures


def _rounded(figure: Any) -> float:
    return float(f"{figure:.3g}")


def _load(errand: Errand) -> Model:
    if errand.arch is None:
        weights = Weights.from_environment(os.environ)
        assert weights is not None
        return load_model(weights.folder, weights.name, weights.trust_remote_code)
    folder = Path(errand.folder)
    config = json.loads((folder / "config.json").read_text())
    if errand.real and errand.is_check:
        # Shrinking keeps only the keys that a target reads, and this one may read more.
        with suppress(ImportError):
            config = _completed(config, shrunk(errand.arch, errand.real, False))
    return Model(errand.arch, load_folder(folder, model_config=config)[0])


def _completed(config: Config, more: Config) -> Config:
    nested = [key for key in ("text_config",) if key in config and key in more]
    return more | config | {key: more[key] | config[key] for key in nested}


def _tiny_passages() -> list[tuple[Passage, None]]:
    """Past a window of 8 tokens by prefill, and by decoding; and past the room that a cache has."""
    chance = random.Random(0)

    def tokens(count: int) -> list[int]:
        return chance.choices(range(1, VOCABULARY), k=count)

    sizes = [(19, 4, 7), (5, 12, _USUAL_STEP), (_CACHE_GROWTH - 2, 4, 128)]
    return [(Passage(tokens(prompt), tokens(reply), step), None) for prompt, reply, step in sizes]


def _chats(model: Model, prompts: Sequence[str]) -> Iterator[tuple[Passage, Steps | None]]:
    """All of their text comes last, repeated until it is past any window and a cache's room."""
    said: list[int] = []
    for number, text in enumerate(prompts):
        prompt = chat_prompt(model, text)
        reply = tokens_of(steps := _answer(model, prompt))
        yield Passage(prompt, reply, _step_for(prompt), text, number < _CHATS_IN_ONE_PASS), steps
        said += prompt + reply
    longest = max(readings.widest_window(model.module), _CACHE_GROWTH)
    tokens = list(islice(cycle(said), longest + 2 * _REPLY_TOKENS))
    prompt, reply = tokens[:-_REPLY_TOKENS], tokens[-_REPLY_TOKENS:]
    yield Passage(prompt, reply, _step_for(prompt), in_one_pass_too=False), None


def _step_for(prompt: list[int]) -> int:
    """So that even a short prompt is prefilled in chunks."""
    return min(len(prompt) // 2 + 1, _USUAL_STEP)


def _answer(model: Model, prompt: list[int]) -> Steps:
    steps, ends = Steps(), _end_tokens(model)
    options = {"max_tokens": _REPLY_TOKENS, "prefill_step_size": _step_for(prompt)}
    for token, logprobs in generate_step(mx.array(prompt), model.module, **options):
        steps.append((token, logprobs))
        if token in ends:
            break
    return steps


def _end_tokens(model: Model) -> list[int]:
    return sorted(set(model.tokenizer.eos_token_ids) - {None}) if model.tokenizer else []


def _first_different(model: Model, passages: Sequence[Passage]) -> Figures:
    for passage in passages:
        if passage.text:
            reply = tokens_of(_answer(model, chat_prompt(model, passage.text)))
            if reply != passage.reply:
                old, new = map(model.tokenizer.decode, (passage.reply, reply))
                shared = takewhile(bool, map(operator.eq, passage.reply, reply))
                return {
                    "first_different_reply": {"prompt": passage.text, "from": old, "to": new},
                    "first_different_token": 1 + sum(shared),
                }
    return {}


def _save_cache(model: Any, passage: Passage, file: Path) -> bool:
    """Whether this target can save one, and use it itself."""
    try:
        save_prompt_cache(str(file), readings.prefilled(model, passage.prompt[:_CACHED_TOKENS]))
        readings.in_one_pass(model, passage.reply[:1], load_prompt_cache(str(file)))
    except Exception:
        return False
    return True


def _trouble_with_cache(model: Any, passage: Passage, file: Path, tolerance: float) -> str | None:
    """It serves if the model goes on from it as it does from a cache of its own."""

    def onwards(cache: list[Any]) -> readings.Rows:
        return np.vstack([readings.in_one_pass(model, [t], cache) for t in passage.reply[:3]])

    try:
        found = onwards(load_prompt_cache(str(file)))
        gap = (
            Reading.of(onwards(readings.prefilled(model, passage.prompt[:_CACHED_TOKENS])))
            .gaps(found)
            .max()
        )
    except Exception as error:
        if shortage_behind(error):
            raise
        return f"it raises {type(error).__name__}"
    return "it loads, and gives other predictions than a fresh one" if gap > tolerance else None


@contextmanager
def _files_that_run() -> Iterator[set[str]]:
    """Those of mlx-lm in which a function is called. To be imported is not enough."""
    package, ran = f"{Path(mlx_lm.__file__).parent}/", set[str]()

    def on_call(frame: FrameType, *_: object) -> None:
        code = frame.f_code
        if code.co_filename.startswith(package) and code.co_flags & inspect.CO_NEWLOCALS:
            ran.add(code.co_filename.removeprefix(package))

    sys.settrace(on_call)
    try:
        yield ran
    finally:
        sys.settrace(None)
