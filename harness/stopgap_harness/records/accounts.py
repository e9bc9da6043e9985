"""Whether all that a project's patch does is accounted for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Account:
    """There is one for each such patch on each target, but for reports of a57f8f0 and before."""

    target: str
    patch: str
    is_made: bool = False  # It takes time, so it is made only where the patch could go otherwise.
    unaccounted: tuple[str, ...] = ()  # The steps, as `file:line`.
    error: str | None = None  # Why the steps could not be followed.
