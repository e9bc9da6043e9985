"""Exit statuses, and the errors that end a command with one."""

from collections.abc import Iterable
from enum import IntEnum


class Exit(IntEnum):
    AS_DECLARED = 0
    ACTION_NEEDED = 1
    WRONG_CALL = 2
    NO_ANSWER = 3
    INTERRUPTED = 130


def worst(statuses: Iterable[Exit]) -> Exit:
    return max(statuses, key=[Exit.AS_DECLARED, Exit.NO_ANSWER, Exit.ACTION_NEEDED].index)


class StopgapError(Exception):
    exit_status = Exit.NO_ANSWER

    def __init__(self, message: str = "", output: str = "") -> None:
        """`output` is work that would otherwise be lost. It is printed before the message."""
        super().__init__(message)
        self.output = output


class UsageError(StopgapError):
    """The call or the configuration is wrong."""

    exit_status = Exit.WRONG_CALL


class NoAnswer(StopgapError):
    """Something outside the call keeps the question from being answered."""


class OutsideTrouble(NoAnswer):
    """The machine's, the network's or a package's. Nothing that we could mend."""
