"""What every patch declares about itself."""

from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

from packaging.specifiers import SpecifierSet

from . import activity
from .edits import Edits

Kind = Literal["crash", "wrong", "protocol"]
KINDS: tuple[Kind, ...] = get_args(Kind)
UpstreamStatus = Literal["unreported", "reported", "proposed", "fixed"]


class Patch(NamedTuple):
    id: str
    kind: Kind
    needed_by: str  # A few words, such as "gemma2" or "with a draft model".
    symptom: str
    affects: SpecifierSet
    upstream_status: UpstreamStatus
    upstream_links: tuple[str, ...]
    scenarios: tuple[str, ...]
    install: Callable[[Edits], None]
    # The package whose version `affects` speaks of.
    package: str = "mlx-lm"
    # Install only once this module is imported. For one that is slow to import and often unused.
    waits_for: str | None = None
    # Tests for the fault where the version cannot be trusted. It raises if it cannot tell.
    probe: Callable[[], bool] | None = None
    # The request fields whose wrong values it sets out to refuse, even where stock serves them.
    refuses: tuple[str, ...] = ()
    # Patches without which it would do harm. It brings them along, and goes when they go.
    needs: tuple[str, ...] = ()
    # Whether it calls `note_change`, where that is not the rule for its kind: see `can_count`.
    counts: bool | None = None

    @property
    def can_count(self) -> bool:
        """As a rule, a silently wrong result could be told only by computing mlx-lm's too."""
        return self.kind != "wrong" if self.counts is None else self.counts

    def note_change(self, what: str, logs_each: bool = False) -> None:
        """Call where the outcome differs from mlx-lm's own. `what` must hold no user's text."""
        activity.note_change(self.id, what, logs_each)

    def note_limit(self, what: str) -> None:
        """Call where mlx-lm's reading stands, though it is not what was asked for."""
        activity.log.warning("%s leaves it to mlx-lm: %s", self.id, what)

    @property
    def gate(self) -> str:
        """The specifier as people write it, lower bound first."""
        return ",".join(sorted(map(str, self.affects), reverse=True))

    def gate_is_on(self, version: str) -> bool:
        """Takes the version of `package`."""
        return self.affects.contains(version, prereleases=True)
