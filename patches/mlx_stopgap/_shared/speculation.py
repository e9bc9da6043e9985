"""What the patches of `speculative_generate_step` share."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._core.edits import Edits, Function
from .caches import parts_of
from .rewinding import Journal, attached


def wrap_speculation(edits: Edits, around: Function) -> None:
    edits.wrap_function(
        importlib.import_module("mlx_lm.generate").speculative_generate_step, around
    )


class StandIn:
    """Takes a model's place in `speculative_generate_step`, and keeps track of its cache."""

    def __init__(self, model: Any, cache: list[Any]) -> None:
        self._model, self.cache = model, cache
        # mlx-lm splits the caches of model and draft by this length. Where layers share or
        # double their caches, the true number of layers would split them wrongly.
        self.layers = cache

    def make_cache(self) -> list[Any]:
        return self.cache

    def __call__(self, tokens: Any, *, cache: list[Any], **options: Any) -> Any:
        self.cache = cache  # mlx-lm's own list, in which it replaces what it quantizes.
        return self._model(tokens, cache=cache, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)  # No witness: it only hands on.


def stand_ins(model: Any, draft: Any, given: Sequence[Any] | None) -> tuple[StandIn, StandIn]:
    make = importlib.import_module("mlx_lm.models.cache").make_prompt_cache
    own, drafts = make(model), make(draft)
    if given is not None:
        # No witness: a list of another length is split as mlx-lm splits it.
        split = len(own) if len(given) == len(own) + len(drafts) else len(model.layers)
        own, drafts = list(given[:split]), list(given[split:])
    return StandIn(model, own), StandIn(draft, drafts)


def rewinding(
    kind: type,
    original: Function,
    /,
    prompt: Any,
    model: Any,
    draft_model: Any,
    *args: Any,
    on_rescue: Callable[[], None] = lambda: None,
    **options: Any,
) -> Any:
    """Speculate, taking rejected drafts out of the caches of this kind however full they are.

    `on_rescue` is called at the end of a reply in which one of them could not have been trimmed.
    """
    sides = stand_ins(model, draft_model, options.get("prompt_cache"))
    depth = options.get("num_draft_tokens", 2) + 1
    parts = [part for side in sides for part in parts_of(side.cache)]
    journals = [Journal(part, depth) for part in parts if isinstance(part, kind)]
    if not journals:
        return original(prompt, model, draft_model, *args, **options)
    return _journaled(original(prompt, *sides, *args, **options), journals, on_rescue)


def _journaled(steps: Any, journals: list[Journal], on_rescue: Callable[[], None]) -> Iterator[Any]:
    """Between steps the caches are plain again, so that a caller can copy or store them."""
    try:
        while True:
            with attached(journals):
                step = next(steps, None)
            if step is None:
                return
            yield step
    finally:
        with attached(journals):
            steps.close()  # mlx-lm trims once more as it ends.
        if any(journal.has_rescued for journal in journals):
            on_rescue()
