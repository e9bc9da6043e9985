"""What the served model says. The last character of a prompt, its cue, picks the reply.

The next token depends only on the last one, so no token can appear in two places below.
"""

from collections.abc import Mapping
from itertools import pairwise

Script = Mapping[str, Mapping[str, float]]

END, OTHER_END = "<|end|>", "<|other_end|>"
THINK, END_THINK = "<think>", "</think>"

REASONING = [f"r{number}." for number in range(1, 581)]
DIE = {"A": 0.5, "B": 0.3, "C": 0.15, "D": 0.05}
# Nearly fair, and never likeliest to repeat a token. A sampler that is stuck on one draw therefore
# still picks another token than the likeliest.
FAIR = {last: {token: 0.25 - 2e-5 * (token == last) for token in "WXYZ"} for last in "WXYZ"}


class Cue:
    THINKS = "?"  # The chat template opens the reasoning. In a completion the model does.
    OPENS_THINKING = "%"
    P_OR_Q = "p"
    DIE = "A"
    FAIR_DIE = "W"
    SAYS_END = "b"
    ENDS_LIKE_A_MARKER = "j"
    ENDS_IN_A_SPACE = "l"
    SPLITS_MARKERS = "s"
    LIKELY_NEWLINE = "1"
    LIKELY_END = "2"
    LIKELY_OTHER_END = "3"


def says(*tokens: str) -> Script:
    return {last: {following: 1.0} for last, following in pairwise(tokens)}


def _likeliest(token: str) -> dict[str, float]:
    return {token: 0.5, "G": 0.3, "H": 0.15, "I": 0.05}


# After any token that is not listed, the model ends its reply.
SCRIPT: Script = {
    **says(Cue.THINKS, THINK, *REASONING, END_THINK, "Done."),
    **says(Cue.OPENS_THINKING, THINK),
    **{last: {"p": 0.9, "q": 0.1} for last in "pq"},
    **dict.fromkeys(DIE, DIE),
    **FAIR,
    **says(Cue.SAYS_END, "c", "d", " E", "ND", "x", "y", "z"),
    **says(Cue.ENDS_LIKE_A_MARKER, "k", "<"),
    **says(Cue.ENDS_IN_A_SPACE, "m", " "),
    **says(Cue.SPLITS_MARKERS, "u<", "think", ">v", "w</think>t"),
    **says(Cue.LIKELY_NEWLINE, "J"),
    "J": _likeliest("\n"),
    **says("\n", "K"),
    **says(Cue.LIKELY_END, "L"),
    "L": _likeliest(END),
    **says(Cue.LIKELY_OTHER_END, "M"),
    "M": _likeliest(OTHER_END),
}
