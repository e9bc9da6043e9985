"""The token sequences that open and close a model's reasoning."""

from dataclasses import dataclass

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Markers:
    start: Tokens
    end: Tokens

    def is_open(self, prompt: Tokens) -> bool:
        """Whether the prompt leaves the model in the middle of its reasoning."""
        return max(_places(prompt, self.start), default=-1) > max(
            _places(prompt, self.end), default=-1
        )

    def count_reasoning(self, prompt: Tokens, output: Tokens) -> int:
        """Count the generated tokens between the markers, or to the end if none closes them."""
        if not self.is_open(prompt):
            if not (starts := _places(output, self.start)):
                return 0
            output = output[starts[0] + len(self.start) :]
        return min(_places(output, self.end), default=len(output))


def _places(tokens: Tokens, marker: Tokens) -> list[int]:
    return [at for at in range(len(tokens)) if tokens[at : at + len(marker)] == marker]
