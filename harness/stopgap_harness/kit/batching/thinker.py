"""Requests that make a model reason, with or without a budget."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from stopgap_harness.kit.batching.counter import COUNTING, LAST_NUMBER
from stopgap_harness.kit.batching.requests import Request
from stopgap_harness.kit.batching.thinking_markers import Markers, Tokens
from stopgap_harness.kit.models.scripted import Model, scripted_model
from stopgap_harness.kit.processors import ThinkingBudget

_END_OF_SEQUENCE = 0
_QUESTION = "Explain in detail why the sky is blue."


def chat_prompt(model: Model, question: str) -> list[int]:
    """In the model's chat template, if it has one."""
    tokenizer = model.tokenizer
    if not (tokenizer.chat_template or getattr(tokenizer, "has_chat_template", False)):
        return list(tokenizer.encode(question))
    chat = [{"role": "user", "content": question}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    return list(tokenizer.encode(text, add_special_tokens=False))


@dataclass(frozen=True)
class Thinker:
    """`budget` is a budget that cuts this model's reasoning short."""

    model: Model
    markers: Markers
    prompt: Tokens
    budget: int
    max_tokens: int

    @classmethod
    def scripted(cls, length: int = 580, budget: int = 300, marker_tokens: int = 1) -> "Thinker":
        """A model that opens its reasoning, reasons for `length` tokens, closes it and answers."""
        question, start = LAST_NUMBER + 1, LAST_NUMBER + 2
        end = tuple(range(start + length + 1, start + length + 1 + marker_tokens))
        answer = end[-1] + 1
        script = [*range(question, answer + 1), _END_OF_SEQUENCE]
        successors = COUNTING | {last: {following: 1.0} for last, following in pairwise(script)}
        model = scripted_model(successors, end_tokens=(_END_OF_SEQUENCE,))
        return cls(model, Markers((start,), end), (*COUNTING, question), budget, len(script))

    @classmethod
    def on(cls, model: Model, budget: int, start: str | None, end: str | None) -> "Thinker":
        """Real weights, with the given markers, else the tokenizer's, else plain <think>."""
        tokenizer = model.tokenizer
        start = start or getattr(tokenizer, "think_start", None) or "<think>"
        end = end or getattr(tokenizer, "think_end", None) or "</think>"
        markers = Markers(
            *(tuple(tokenizer.encode(text, add_special_tokens=False)) for text in (start, end))
        )
        prompt = chat_prompt(model, _QUESTION)
        max_tokens = budget + len(markers.end) + 2
        # Not every model opens its reasoning by itself.
        return cls(model, markers, tuple(prompt), budget, max_tokens).opened()

    def brief(self) -> "Thinker":
        """A scripted thinker with a short script, for speed. Real weights stay as they are."""
        return self if self.model.tokenizer else Thinker.scripted(length=24, budget=10)

    def opened(self) -> "Thinker":
        """The same thinker, with a prompt that has already opened the reasoning."""
        if self.markers.is_open(self.prompt):
            return self
        return replace(self, prompt=self.prompt + self.markers.start)

    def request(self, budget: int | None = None) -> Request:
        request = Request(self.prompt, self.max_tokens, markers=self.markers)
        if budget is None:
            return request
        limit = partial(ThinkingBudget, budget, self.markers, self.prompt)
        return replace(request, processors=(limit,))
