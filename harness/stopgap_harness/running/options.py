"""The options that say what to run and how. A command parses them once, and hands them down."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

# A report's command has these from its own records, or they change no result.
_NOT_REPEATED = {
    *("scenarios", "patches", "repo", "requirements", "device", "model"),
    *("served_model", "may_crash", "jobs", "resume", "fresh", "only_own"),
}


def option_words(flag: str, value: object) -> list[str]:
    """A value that starts with a hyphen would be read as another option."""
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    return [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]


@dataclass(frozen=True)
class Options:
    """Each is named as on the command line. One that a command lacks keeps its default."""

    scenarios: Sequence[str] = ()
    patches: Sequence[str] = ()
    only_own: bool = False  # A plain `run`, in a project that has patches.
    config: Path | None = None
    repo: str | None = None
    requirements: Sequence[str] = ()  # Of --with.
    device: str = "auto"
    model: str | None = None
    trust_remote_code: bool = False
    budget: int | None = None
    think_start: str | None = None
    think_end: str | None = None
    served_model: str | None = None
    may_crash: bool = False
    timeout: int | None = None
    jobs: int | None = None
    resume: bool = False
    fresh: bool = False
    isolate: bool = False
    compare: bool = False
    seed: int | None = None
    examples: int | None = None

    def to_repeat(self) -> tuple[str, ...]:
        """As words of a command line."""
        names = [field.name for field in fields(self) if field.name not in _NOT_REPEATED]
        flags = {f"--{name.replace('_', '-')}": getattr(self, name) for name in names}
        return tuple(word for flag, value in flags.items() for word in option_words(flag, value))
