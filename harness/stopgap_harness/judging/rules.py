"""What a piece of evidence can show, and the verdict that follows. docs/verdicts.md prints this."""

from typing import Literal, NamedTuple

VerdictName = Literal[
    "needed", "ineffective", "droppable", "harmful", "not_applicable", "inconclusive", "feature"
]
Shows = Literal[
    "source only",
    "could not run",
    "harm",
    "unmended fault",
    "mended fault",
    "doubt",
    "gap",
    "something else",
    "no fault",
    "no change",
    "no workload",
    "on but untried",
    "does not apply",
    "only installation",
    "not run",
    "no test",
]


class Rule(NamedTuple):
    shows: Shows
    verdict: VerdictName
    meaning: str
    bars_a_drop: bool = False
    no_answer: bool = False  # The run tried to judge the patch, and could not.


# The first rule for which there is evidence decides.
RULES = (
    Rule("source only", "inconclusive", "your entry has no `install`", bars_a_drop=True),
    Rule(
        "could not run",
        "inconclusive",
        "the machine, the environment or your installer failed",
        bars_a_drop=True,
        no_answer=True,
    ),
    Rule("harm", "harmful", "something is right without the patch, and wrong with it"),
    Rule(
        "unmended fault",
        "ineffective",
        "a scenario is violated without the patch, and one fails with it",
        bars_a_drop=True,
    ),
    Rule(
        "mended fault",
        "needed",
        "something is wrong without the patch, and right with it",
        bars_a_drop=True,
    ),
    Rule(
        "doubt",
        "inconclusive",
        "a test shows nothing; or the scenarios hold, and inputs or the probe disagree",
        bars_a_drop=True,
        no_answer=True,
    ),
    Rule(
        "gap",
        "inconclusive",
        "a scenario was not run, ended in an error, or may have held by chance",
        bars_a_drop=True,
    ),
    Rule(
        "something else",
        "inconclusive",
        "the fault is gone, but some steps of your patch are not accounted for",
        bars_a_drop=True,
    ),
    Rule("no fault", "droppable", "the scenarios, tests or inputs are right without the patch"),
    Rule("no change", "inconclusive", "inputs end alike on and off, which alone proves nothing"),
    Rule("no workload", "inconclusive", "no generated input could be run", no_answer=True),
    Rule(
        "on but untried",
        "not_applicable",
        "no scenario applies, though you install the patch here",
        no_answer=True,
    ),
    Rule("does not apply", "not_applicable", "no scenario applies"),
    Rule(
        "only installation",
        "inconclusive",
        "your tests show only that the patch is installed",
        no_answer=True,
    ),
    Rule("not run", "inconclusive", "its tests were not run"),
    Rule("no test", "inconclusive", "it has no scenario and no test", no_answer=True),
)
