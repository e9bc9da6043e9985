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
    names = dict.fromkeys(map(_name, asked))
    checks = [next(each for each in asked if _name(each) == name) for name in names]
    effects: dict[Difference | None, list[str]] = {each: [] for each in raised}
    for each in (*by_kind["reply"][:1], *by_kind["tokens"][:1]):
        causes = _likeliest_first(each, raised, checks)
        effect = each.words + where + ", most likely for this reason" * (len(causes) > 1)
        effects.setdefault(causes[0] if causes else None, []).append(effect)
    for each in checks if by_kind["reply"] or by_kind["tokens"] else ():
        near = [e.words for e in uncalled if e.key[0] == each.key[0]]
        if near and each not in effects:
            effects[each] = [f"your code takes another path, and no longer runs {some(near, 2)}"]
    for cause, texts in effects.items():
        effect = "; ".join(texts) or f"it is raised in {what}, {HARMLESS}"
        if cause is None:
            yield _unexplained(effect, uncalled, what)
        else:
            alike = [each for each in asked if cause in asked and _name(each) == _name(cause)]
            yield ran(cause.words, effect, (str(each.place) for each in (cause, *alike)))


def _likeliest_first(
    effect: Difference, raised: list[Difference], checks: list[Difference]
) -> list[Difference]:
    """They come in the order in which the run first met them."""
    if effect.kind == "tokens":  # A cache is stored as a request ends, and is lost in silence.
        return [*reversed(checks), *raised]
    return [*checks, *raised] if effect.is_only_another_reply else [*raised, *checks]


def _name(asked: Difference) -> str:
    return str(asked.key[-1]).rpartition(".")[2]


def _unexplained(effect: str, uncalled: Sequence[Difference], what: str) -> Item:
    if not uncalled:
        return ran(f"mlx-lm behaves otherwise in {what}", effect)
    cause = f"no longer called: {some([each.words for each in uncalled], 2)}"
    return ran(cause, effect, (str(each.place) for each in uncalled[:3]))
