"""What a project's server or tests do on TO that they did not do on FROM."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

from stopgap_harness.running.serving import Place, Seen

_ANOTHER = "gets another reply"
_OPTIONS = ("logit_bias", "repetition_penalty", "stop")
_FEW_TOKENS = 32  # Releases differ by a few in what they compute ahead.


@dataclass(frozen=True)
class Difference:
    kind: Literal["start", "reply", "tokens", "raised", "asked", "not called"]
    key: tuple[object, ...]
    words: str
    place: Place | None = None
    option: str | None = None  # The field of the request that a changed reply may be due to.

    @property
    def is_only_another_reply(self) -> bool:
        return self.words.endswith(_ANOTHER)

    def is_like(self, other: "Difference") -> bool:
        """A reply that merely changes is not like one that fails, or breaks a rule."""
        if self.kind == other.kind == "reply":
            is_same_request = self.key == other.key or (self.option and self.option == other.option)
            return (
                bool(is_same_request) and self.is_only_another_reply == other.is_only_another_reply
            )
        return (self.kind, self.key) == (other.kind, other.key)


def differences(olds: Sequence[Seen], news: Sequence[Seen]) -> list[Difference]:
    """Only those between every old run and every new one. What old runs differ in is noise."""
    found = [{(d.kind, d.key): d for d in _between(*pair)} for pair in product(olds, news)]
    noise = {(d.kind, d.key) for d in _replies(olds[0], olds[-1])}
    steady = set.intersection(*map(set, found)) - noise
    return [each for key, each in found[0].items() if key in steady]


def are_findings(found: Sequence[Difference]) -> bool:
    """The other kinds only explain one."""
    return any(each.kind in ("start", "reply", "tokens", "raised") for each in found)


def has_fed_more(before: int, after: int) -> bool:
    return after > before * 1.1 + _FEW_TOKENS


def _between(old: Seen, new: Seen) -> Iterator[Difference]:
    for key, (text, place) in new.raised.items():
        if key not in old.raised:
            yield Difference("raised", key, text, place)
    if new.trouble:
        yield Difference("start", (), new.last_words)
        return
    yield from _replies(old, new)
    for label, after in new.fed.items():
        if (before := old.fed[label]) and has_fed_more(before, after):
            how = "feeds the model" if "::" in label else "is processed anew:"  # A test has "::".
            words = f"{label} {how} {after:,} tokens, where it was {before:,}"
            yield Difference("tokens", (label,), words)
    for key, answers in new.asked.items():
        if key in old.asked and answers.keys() != old.asked[key].keys():
            has = next(iter(answers.keys() - old.asked[key].keys() or answers))
            yield Difference(
                "asked", key, f"{key[2]} {'now exists' if has else 'is gone'}", answers[has]
            )
    for name, place in old.called.items():
        if name not in new.called and "<" not in place.function.rpartition(".")[2]:
            yield Difference("not called", name, place.function, place)


def _replies(old: Seen, new: Seen) -> Iterator[Difference]:
    """A request that builds on a reply which differs is not compared."""
    for session in (name for name, result in old.results.items() if "requests" in result):
        before, after = old.exchanges(session), new.exchanges(session)
        if not after:
            yield Difference("reply", (session, 0), f"{before[0].label} gets no reply")
        for at, (was, now) in enumerate(zip(before, after, strict=False)):
            if was.request == now.request and was.answer != now.answer and "text" in was.answer:
                newly = [*(new.results[session]["broken"].keys() - old.results[session]["broken"])]
                option = next((each for each in _OPTIONS if each in now.request), None)
                words = _how(now.label, now.answer, newly)
                yield Difference("reply", (session, at), words, option=option)


def _how(label: str, answer: dict[str, str], broken: Sequence[str]) -> str:
    if "text" not in answer:
        ((kind, how),) = answer.items()
        return f"{label} {'fails' if kind == 'failed' else 'is refused'} ({how})"
    return min(broken, default=f"{label} {_ANOTHER}")
