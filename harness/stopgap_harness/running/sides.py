"""Where work runs: a target, with what is on and what is off."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stopgap_harness.records.catalog import STOCK, Arm, PatchInfo
from stopgap_harness.targets.environments import Testable


@dataclass(frozen=True)
class Side:
    target: Testable
    arm: Arm = STOCK
    installers: Mapping[str, str] = field(default_factory=dict)  # A project's patches, by id.
    # Names of mlx-lm that the one installer sets. In the arm "off" they stay upstream's.
    followed: Sequence[str] = ()
    among_ours: bool = False  # It has all our other patches too.

    @classmethod
    def of(
        cls,
        target: Testable,
        patch: PatchInfo,
        is_on: bool,
        among_ours: bool = False,
        kept_off: Sequence[str] = (),
    ) -> "Side":
        """One patch on or off. `kept_off` is what its installer's other patches replace."""
        if is_on and not kept_off:
            arm = Arm("forced", patch.id)
        else:
            arm = Arm("off", patch.id) if among_ours else patch.baseline
        if not (patch.install and (is_on or patch.baseline != STOCK)):
            return cls(target, arm, among_ours=among_ours)
        own = () if is_on else patch.replaced_names
        return cls(target, arm, {patch.id: patch.install}, [*own, *kept_off], among_ours)
