"""From the differences of a watched run to items: each cause, with what it does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from stopgap_harness.records.todo import Item
from stopgap_harness.system.text import some
from stopgap_harness.upgrading.differences import Difference
from stopgap_harness.upgrading.todo import HARMLESS, ran


def items_of(found: Sequence[Difference], what: str, where: str = "") -> Iterator[Item]:
    """`what` is "your server" or "your tests". `where` names the model, as in " on llama"."""
    by_kind = defaultdict[str, list[Difference]](list)
    for each in found:
        by_kind[each.kind].append(each)
    raised, asked, uncalled = by_kind["raised"], by_kind["asked"], by_kind["not called"]
    if by_kind["start"]:
        last_words = by_kind["start"][0].words
        fatal = [
            each for each in raised if each.words[:60] in last_words or last_words in each.words
        ]
        places = [str(each.place) for each in fatal]
        yield ran(fatal[0].words if fatal else last_words, f"{what} no longer starts", places)
        return
    effects: dict[Difference | None, list[str]] = {each: [] for each in raised}
    # A check that fails silently loses a cache. What spoils a reply has mostly raised.
    for kind, causes in (("reply", raised + asked), ("tokens", asked + raised)):
        if by_kind[kind]:
            effect = by_kind[kind][0].words + where
            effects.setdefault(causes[0] if causes else None, []).append(effect)
    for cause, texts in effects.items():
        effect = "; ".join(texts) or f"it is raised in {what}, {HARMLESS}"
        if cause is None:
            yield _unexplained(effect, uncalled, what)
        else:
            alike = [each for each in asked if cause in asked and _name(each) == _name(cause)]
            yield ran(cause.words, effect, (str(each.place) for each in (cause, *alike)))


def _name(asked: Difference) -> str:
    return str(asked.key[-1]).rpartition(".")[2]


def _unexplained(effect: str, uncalled: Sequence[Difference], what: str) -> Item:
    if not uncalled:
        return ran(f"mlx-lm behaves otherwise in {what}", effect)
    cause = f"no longer called: {some([each.words for each in uncalled], 2)}"
    return ran(cause, effect, (str(each.place) for each in uncalled[:3]))
