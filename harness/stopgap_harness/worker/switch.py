"""Follows what a project's code does to some names of mlx-lm, and can keep them upstream's.

An assignment to a class cannot be intercepted. So each function and module of the project is
traced, and what it has changed is put back as it returns. The installer runs as it always does.
"""

import functools
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import PathFinder
from inspect import CO_OPTIMIZED
from types import CodeType, FrameType, ModuleType
from typing import Any

from stopgap_harness.wire.sources import package_of, role_of
from stopgap_harness.worker.attributes import OnImport
from stopgap_harness.worker.slots import ABSENT, Slot, State, code_of


class Switch:
    def __init__(
        self, names: Sequence[str], is_off: bool, installer: str, folders: Sequence[str]
    ) -> None:
        self._slots, self._is_off = [*map(Slot, names)], is_off
        self._upstreams: dict[str, State] = {}
        self._role_of = functools.cache(
            functools.partial(role_of, folders=folders, package=package_of(installer))
        )
        self._patched_code: dict[CodeType, set[str]] = {}
        self.set_by: dict[str, str] = {}  # For each name, the function that set it, or "".
        self.reached: set[str] = set()  # The names whose replacements have run.
        self._upstreams_code: set[CodeType] = set()
        self._upstream_has_run = self._mlx_lm_has_run = False
        for package in ("mlx_lm", "mlx.nn"):  # An installer may be the first to import either.
            OnImport(self._note_upstream, package)
        self.resume()

    def resume(self) -> None:
        """Call again after anything that may have set a tracer of its own, as coverage does."""
        if sys.gettrace() != self._on_call:
            sys.settrace(self._on_call)
            threading.settrace(self._on_call)

    def forget_what_ran(self) -> None:
        self.reached.clear()
        self._upstream_has_run = self._mlx_lm_has_run = False

    def has_run_the_code(self, failure: str) -> bool:
        """Whether a test has run what stands under these names, and not a stand-in for it."""
        if not self._is_off:
            return bool(self.reached)
        lacking = [slot.name for slot in self._slots if self._upstream_lacks(slot.name)]
        is_missed = any(name.rpartition(".")[2] in failure for name in lacking)
        if is_missed or len(lacking) == len(self._slots):
            return True
        # A variable, or a function of MLX, has no code of its own to follow.
        states = [self._upstreams.get(s.name) for s in self._slots if s.name not in lacking]
        has_no_code = any(each and not any(code_of(each.value)) for each in states)
        is_of_mlx = any(not slot.name.startswith("mlx_lm.") for slot in self._slots)
        return self._upstream_has_run or is_of_mlx or (has_no_code and self._mlx_lm_has_run)

    def _upstream_lacks(self, name: str) -> bool:
        if state := self._upstreams.get(name):
            return state.value is ABSENT
        package = sys.modules.get(name.rpartition(".")[0])
        return hasattr(package, "__path__") and not PathFinder.find_spec(name, package.__path__)  # type: ignore[union-attr]

    @property
    def is_patched(self) -> bool:
        states = ((slot.read(), self._upstreams.get(slot.name)) for slot in self._slots)
        return any(now and now.differs_from(old or State(ABSENT)) for now, old in states)

    @property
    def has_leaked(self) -> bool:
        """Whether the patch is in force, though it should be off."""
        states = filter(None, (slot.read() for slot in self._slots))
        return self._is_off and any(self._is_the_projects(each.value) for each in states)

    def _note_upstream(self, module: ModuleType) -> None:
        for slot in self._slots:
            if slot.name in self._upstreams or not f"{slot.name}.".startswith(
                f"{module.__name__}."
            ):
                continue
            if (state := slot.read()) is None or self._is_put_in_early(state.value):
                continue
            # A package does not have its submodules yet.
            if state.value is not ABSENT or not hasattr(module, "__path__"):
                self._upstreams[slot.name] = state
                self._upstreams_code.update(code_of(state.value))

    def _is_put_in_early(self, value: Any) -> bool:
        """A project can put a module into sys.modules before anything has imported mlx-lm."""
        if not isinstance(value, ModuleType):
            return False
        file = getattr(value, "__file__", None)
        return file is None or self._role_of(file, value.__name__) == "product"

    def _is_the_projects(self, value: Any) -> bool:
        module = str(getattr(value, "__globals__", {}).get("__name__"))
        return any(self._role_of(code.co_filename, module) == "product" for code in code_of(value))

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("mlx_lm.") and frame.f_code.co_flags & CO_OPTIMIZED:  # A function.
            self._mlx_lm_has_run = True
            self._upstream_has_run |= frame.f_code in self._upstreams_code
        role = self._role_of(frame.f_code.co_filename, module)
        if role is None or (role == "test" and not self._is_off):
            return None
        self.reached |= self._patched_code.get(frame.f_code, set())
        before = [slot.read() for slot in self._slots]
        frame.f_trace_lines = role == "test"

        def follow(frame: FrameType, event: str, _: object) -> Any:
            for at, slot in enumerate(self._slots):
                before[at] = self._settle(slot, before[at], frame.f_code, role == "test")
            return follow

        return follow

    def _settle(self, slot: Slot, old: State | None, by: CodeType, is_test: bool) -> State | None:
        """Returns the state that the slot is left in."""
        new, upstreams = slot.read(), self._upstreams.get(slot.name)
        if old is None or old.value is ABSENT:  # Its module may have been imported meanwhile.
            old = upstreams or State(ABSENT)
        if new is None or not new.differs_from(old):
            return new
        if is_test and not self._is_the_projects(new.value):
            return new  # A test's own stub.
        if self._is_off:
            slot.put_back(old, new)
            return old
        self.set_by.setdefault(slot.name, "" if by.co_name == "<module>" else by.co_name)
        for code in code_of(new.value):
            self._patched_code.setdefault(code, set()).add(slot.name)
        return new
