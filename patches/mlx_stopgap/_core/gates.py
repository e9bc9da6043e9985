"""Whether a patch is wanted: by its specifier on a tested release, and otherwise by its probe."""

import functools
from typing import NamedTuple

from . import activity
from .catalog import PATCHES
from .versions import doubt_about, version_of


class Gate(NamedTuple):
    is_on: bool
    reason: str
    by_probe: bool = False


class Declined(Exception):
    """The patch stays out, because nothing shows that it would help. The message says why."""


# Cached: once other patches are installed, they could hide this one's fault from its probe.
@functools.cache
def gate_of(patch_id: str) -> Gate:
    patch = PATCHES[patch_id]
    doubt = doubt_about("mlx-lm") or doubt_about(patch.package)
    if doubt is None or patch.probe is None:
        version = version_of(patch.package)
        is_on = patch.gate_is_on(version)
        side = "inside" if is_on else "outside"
        return Gate(is_on, f"{patch.package} {version} is {side} {patch.gate}")
    try:
        with activity.paused():
            is_on = patch.probe()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise Declined(f"is left out: {doubt}, and its probe cannot tell ({cause})") from error
    return Gate(is_on, f"its probe found {'the' if is_on else 'no'} fault; {doubt}", by_probe=True)


def confirm_mended(patch_id: str) -> None:
    """On untested code, a patch can install cleanly and yet wrap the wrong thing."""
    probe = PATCHES[patch_id].probe
    with activity.paused():
        is_faulty = probe is not None and probe()
    if is_faulty:
        raise Declined("is left out: its probe finds the fault, but it does not fit this code")
