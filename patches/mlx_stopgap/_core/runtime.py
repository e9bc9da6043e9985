"""Decides which patches to install, and keeps track of the installed ones."""

import importlib
import os
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from .activity import counts
from .catalog import PATCHES
from .edits import Edits
from .gates import Declined, Gate, confirm_mended, gate_of
from .imports import after_import
from .names import unknown_name
from .patch import KINDS, Patch

Ids = str | Iterable[str]
_GROUPS = {
    name: {id for id, patch in PATCHES.items() if name in ("all", patch.kind)}
    for name in ("all", *KINDS)
}


class Decision(NamedTuple):
    """Whether a patch is installed now, and why."""

    id: str
    applied: bool
    reason: str


class PatchError(RuntimeError):
    """A patch that was asked for by name could not be installed."""


class PatchWarning(RuntimeWarning):
    """A patch could not be installed, and mlx-lm runs without it."""


_lock = threading.RLock()
_installed: dict[str, Edits] = {}
# Switched off by argument. A plain apply(), perhaps from some library, leaves these off.
_kept_off: set[str] = set()
_gated_on: set[str] = set()
_gated_off: set[str] = set()
_forced: set[str] = set()
_reasons = dict.fromkeys(PATCHES, "apply() has not been called for it")
_apply_is_due = threading.Event()  # Set from `apply_on_import` until that import.


def apply(only: Ids | None = None, *, disable: Ids = (), force: Ids = ()) -> list[Decision]:
    """Install the patches that this mlx-lm needs, and return a decision for every patch.

    `only` limits the call to some patches, `disable` switches some off, and `force` installs
    some whatever their gate says. MLX_STOPGAP_DISABLE and MLX_STOPGAP_FORCE add to the last
    two. Switching off wins over forcing, and lasts until the patch is named again or reverted.
    A kind can stand for its patches. In `only` it narrows the call, and does not insist on them.
    """
    _catch_up()
    disabled = _switches(disable, "disable", "MLX_STOPGAP_DISABLE")
    forced = _switches(force, "force", "MLX_STOPGAP_FORCE")
    words = set() if only is None else _words(only)
    asked_for = forced.keys() | _patch_ids(words, "only")
    chosen = set(PATCHES) if only is None else asked_for | _needed_by(asked_for)
    named = forced.keys() | _patch_ids(words.difference(KINDS), "only")
    with _lock:
        _kept_off.difference_update(asked_for)
        _kept_off.update(id for id, source in disabled.items() if source != "MLX_STOPGAP_DISABLE")
        for patch_id, source in disabled.items():
            _uninstall(patch_id, f"switched off by {source}")
        unsettled = chosen - disabled.keys() - _kept_off - _installed.keys()
        # One patch's failure does not cost the others, so failures are gathered first.
        gates: dict[str, Gate] = {}
        failures: dict[str, Exception] = {}
        # Every probe before any patch, since one patch could hide another's fault.
        for id in [id for id in PATCHES if id in unsettled]:
            with _noting_failure(id, failures):
                gates[id] = Gate(True, f"forced by {forced[id]}") if id in forced else gate_of(id)
        for id in _needed_by(unsettled - forced.keys()) - unsettled - _installed.keys():
            with suppress(Declined):  # It is switched off, but upstream may have mended its fault.
                if not gate_of(id).is_on:
                    _gated_off.add(id)
        for id, gate in gates.items():
            with _noting_failure(id, failures):
                _settle(PATCHES[id], gate, may_wait=id not in named)
        _gated_on.update(id for id in gates.keys() - forced.keys() if gates[id].is_on)
        _gated_on.difference_update(id for id in failures if id in gates and gates[id].by_probe)
        _forced.update(forced.keys() & _installed.keys())
        _uninstall_those_in_need()
        _complain(failures, named)
        return status()


def apply_on_import() -> None:
    """Put `apply()` off until mlx-lm is imported, which is slow and may never be needed."""

    def apply_now() -> None:
        _apply_is_due.clear()
        apply()

    if "mlx_lm" in sys.modules:
        apply()
    else:
        _apply_is_due.set()
        after_import("mlx_lm", apply_now)


def activity() -> dict[str, int | None]:
    """How often each patch has changed an outcome in this process. None if it cannot tell."""
    return {id: counts[id] if patch.can_count else None for id, patch in PATCHES.items()}


def status() -> list[Decision]:
    """Return the current decision for every patch, and change nothing."""
    _catch_up()
    with _lock:
        return [Decision(id, id in _installed, reason) for id, reason in _reasons.items()]


def revert(only: Ids | None = None) -> list[Decision]:
    """Remove the installed patches, or just those in `only`."""
    _catch_up()
    chosen = set(PATCHES) if only is None else _patch_ids(only, "only")
    with _lock:
        _kept_off.difference_update(chosen)
        for patch_id in reversed(list(_installed)):
            if patch_id in chosen:
                _uninstall(patch_id, "reverted")
        _uninstall_those_in_need()
        return status()


def gates_on() -> list[str]:
    """The patches whose gate was on, including any that then failed to install."""
    return [id for id in PATCHES if id in _gated_on]


def _catch_up() -> None:
    """An `apply()` that was put off must seem to have happened already."""
    if _apply_is_due.is_set():
        importlib.import_module("mlx_lm")


def _settle(patch: Patch, gate: Gate, may_wait: bool) -> None:
    _reasons[patch.id] = gate.reason
    if not gate.is_on:
        _gated_off.add(patch.id)
        return
    edits = _installed[patch.id] = Edits(place=list(PATCHES).index(patch.id))
    if may_wait and patch.waits_for and patch.waits_for not in sys.modules:
        edits.on_undo(after_import(patch.waits_for, lambda: _install_late(patch, edits)))
        return
    patch.install(edits)
    if gate.by_probe:
        confirm_mended(patch.id)


def _install_late(patch: Patch, edits: Edits) -> None:
    # This takes no lock: a thread that holds it may be waiting for this very import.
    failures: dict[str, Exception] = {}
    with _noting_failure(patch.id, failures):
        patch.install(edits)
    _uninstall_those_in_need()
    _complain(failures, named=set())


@contextmanager
def _noting_failure(patch_id: str, failures: dict[str, Exception]) -> Iterator[None]:
    """A patch that fails is undone whole."""
    try:
        yield
    except BaseException as error:
        cause = f"cannot be installed: {type(error).__name__}: {error}"
        _uninstall(patch_id, str(error) if isinstance(error, Declined) else cause)
        if not isinstance(error, Exception):
            raise
        failures[patch_id] = error


def _complain(failures: dict[str, Exception], named: set[str]) -> None:
    for patch_id in sorted(failures, key=named.__contains__):
        message = f"patch {patch_id} {_reasons[patch_id]}"
        if patch_id in named:
            raise PatchError(message) from failures[patch_id]
        warnings.warn(message, PatchWarning, stacklevel=3)


def _uninstall(patch_id: str, reason: str) -> None:
    if patch_id in _installed:
        _installed.pop(patch_id).undo()
    _forced.discard(patch_id)
    _reasons[patch_id] = reason


def _needed_by(patch_ids: Iterable[str]) -> set[str]:
    return {need for id in patch_ids for need in PATCHES[id].needs if need in PATCHES}


def _uninstall_those_in_need() -> None:
    for id in _installed.keys() - _forced:
        if lacking := set(PATCHES[id].needs) - _installed.keys() - _gated_off:
            _uninstall(id, f"it needs {min(lacking)}, which is not applied")


def _switches(ids: Ids, argument: str, variable: str) -> dict[str, str]:
    """Map each patch named by the argument or the variable to the one that named it."""
    sources = {f"the {argument} argument": ids, variable: os.environ.get(variable, "")}
    return {id: source for source, named in sources.items() for id in _patch_ids(named, source)}


def _words(ids: Ids) -> set[str]:
    return set(ids.replace(",", " ").split() if isinstance(ids, str) else ids)


def _patch_ids(ids: Ids, source: str) -> set[str]:
    words, known = _words(ids), [*PATCHES, *_GROUPS]
    if unknown := words.difference(known):
        raise ValueError(f"{source}: {unknown_name('patch', min(map(str, unknown)), known)}")
    return {id for word in words for id in _GROUPS.get(word, [word])}
