"""Tells the host which functions a patch has and what of them runs, and leaves statements out.

{"function": [file, first line]}    one of the patch's
{"ran": mark}                       a statement or an arm, the first time that it runs
"""

import builtins
import gc
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial, partialmethod
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from stopgap_harness.wire.events import Events
from stopgap_harness.wire.sources import role_of
from stopgap_harness.wire.steps import Following
from stopgap_harness.worker import marking
from stopgap_harness.worker.slots import Slot, State

_DEEPEST = 4  # As from a module to a class, a cached property, its fields and its function.


class Reach:
    """Make it before any of the patch's modules is imported."""

    def __init__(self, following: Following, events: Events) -> None:
        self._following, self._events = following, events
        self._left_out, self._ran = set(following.left_out), set[str]()
        self._files: set[str] = set()  # Those that are marked.
        self._role_of = cache(
            partial(role_of, folders=following.folders, package=following.package)
        )
        self._slots: dict[Slot, State | None] = {Slot(name): None for name in following.names}
        self._in_place: set[CodeType] = set()  # The patch's own, whoever calls them.
        self._named: set[CodeType] = set()  # The patch's, unless a test or an installer calls them.
        self._told: set[CodeType] = set()
        self._entered: set[CodeType] = set()
        self._of_the_installer: set[CodeType] = set()
        self._installing = threading.local()
        setattr(builtins, marking.ASK, self._runs)
        self._mark_what_is_imported()

    @contextmanager
    def installing(self, installer: object = None) -> Iterator[None]:
        """An installer's own lines are no part of what the patch does."""
        self._installing.now = True
        try:
            yield
        finally:
            self._installing.now = False
        self.look_at_the_names()
        if self._following.is_whole and isinstance(installer, FunctionType):
            self._put_in_place({*_nested_in(installer.__code__)} - self._of_the_installer)

    def look_at_the_names(self) -> None:
        """A patch may be installed at any time: by a test, or once a module is imported."""
        for slot, seen in self._slots.items():
            state = slot.read()
            if state and not (seen and seen.value is state.value and seen.inside == state.inside):
                self._slots[slot] = state
                codes = self._run_by(state.value)
                self._put_in_place(each for code in codes for each in _family(code))
                if not codes and _is_made_up(state.value):
                    self._events.send(function=[f"<{slot.name}>", 1])

    def _mark_what_is_imported(self) -> None:
        following, get_code = self._following, SourceFileLoader.get_code

        def get_marked_code(loader: SourceFileLoader, module: str) -> CodeType | None:
            role = self._role_of(loader.path, module)
            if role != "product" or loader.path not in (following.files or [loader.path]):
                return get_code(loader, module)
            self._files.add(loader.path)
            return marking.marked(loader.path, following.compiled)

        SourceFileLoader.get_code = get_marked_code  # type: ignore[assignment]

    def _runs(self, mark: str) -> bool:
        if mark in self._ran and mark not in self._left_out:
            return True
        frame = sys._getframe(1)
        if getattr(self._installing, "now", False):
            self._of_the_installer.add(frame.f_code)
            return True
        if not self._is_of_the_patch(frame):
            return True
        if frame.f_code not in self._entered:
            self._enter(frame)
        if mark not in self._ran:
            self._ran.add(mark)
            self._events.send(ran=mark)
        return mark not in self._left_out

    def _is_of_the_patch(self, frame: FrameType) -> bool:
        if frame.f_code in self._in_place:
            return True
        self.look_at_the_names()
        outermost = frame.f_code
        for caller in _callers_below_mlx_lm(frame):
            if caller.f_code in self._in_place:
                return True
            code = caller.f_code
            is_marked = code.co_filename in self._files
            is_a_test = self._role_of(code.co_filename, "") == "test"
            if is_a_test or (is_marked and code.co_name == "<module>"):
                return False
            outermost = code if is_marked else outermost
        return self._following.takes_all or outermost in self._named

    def _enter(self, frame: FrameType) -> None:
        """What a function names may be called later, by mlx-lm, or only on another machine."""
        code = frame.f_code
        self._entered.add(code)
        self._tell(code)
        self._put_in_place(_nested_in(code))
        values = [frame.f_locals.get(name) for name in code.co_freevars]
        values += [frame.f_globals.get(name) for name in code.co_names]
        modules = [vars(each) for each in values if type(each) is ModuleType]
        values += [members.get(name) for members in modules for name in code.co_names]
        for value in (each for each in values if type(each) is not ModuleType):
            named = self._run_by(value)
            self._named |= named
            for each in named if type(value) is FunctionType else ():
                self._tell(each)

    def _run_by(self, value: object) -> set[CodeType]:
        """The marked functions that it holds. It asks the value nothing, which could run code."""
        codes, seen, waiting = set[CodeType](), set[int](), [(value, _DEEPEST)]
        while waiting:
            each, depth = waiting.pop()
            if id(each) in seen or (type(each) is ModuleType and each is not value):
                continue
            seen.add(id(each))
            if type(each) is FunctionType and each.__code__.co_filename in self._files:
                codes.add(each.__code__)
            elif depth:
                waiting += [(inner, depth - 1) for inner in _held_by(each)]
        return codes

    def _put_in_place(self, codes: Iterable[CodeType]) -> None:
        for code in (each for each in codes if each.co_filename in self._files):
            self._in_place.add(code)
            self._tell(code)

    def _tell(self, code: CodeType) -> None:
        if code not in self._told:
            self._told.add(code)
            self._events.send(function=[code.co_filename, code.co_firstlineno])


def _callers_below_mlx_lm(frame: FrameType | None) -> Iterator[FrameType]:
    """From the frame itself up to where mlx-lm called."""
    while frame and not str(frame.f_globals.get("__name__")).startswith("mlx_lm."):
        yield frame
        frame = frame.f_back


def _held_by(value: Any) -> list[object]:
    if type(value) is FunctionType:  # A library's decorator.
        return [vars(value).get("__wrapped__")]
    if type(value) is ModuleType:
        return [*vars(value).values()]
    if issubclass(type(value), type):
        return [member for each in value.__mro__ for member in vars(each).values()]
    return gc.get_referents(value)


def _is_made_up(value: object) -> bool:
    """Whether it does something of its own, with no source that could be followed."""
    is_compiled = type(value) is FunctionType and not Path(value.__code__.co_filename).exists()
    return is_compiled or type(value) in (partial, partialmethod)


def _family(code: CodeType) -> list[CodeType]:
    return [code, *_nested_in(code)]


def _nested_in(code: CodeType) -> list[CodeType]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [member for each in inner for member in _family(each)]
