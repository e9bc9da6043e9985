"""Reports what a project's code meets as it runs. wire/serving.py lists the events."""

import builtins
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import CO_OPTIMIZED
from types import CodeType, FrameType, ModuleType, TracebackType
from typing import Any

from stopgap_harness.wire.events import Events
from stopgap_harness.worker.attributes import OnImport
from stopgap_harness.worker.project_files import is_own
from stopgap_harness.worker.served.replacements import Replacements

# A changed interface raises these in the project's own lines, where nothing shows whose it is.
_OF_A_CHANGE = (AttributeError, ImportError, IndexError, TypeError, ValueError)
_CONTROL_FLOW = (StopIteration, StopAsyncIteration)
_NOTHING = object()

Trace = Callable[[FrameType, str, Any], Any]


def count_tokens(events: Events) -> None:
    """At the embedding, which a project's own architectures have too."""

    def wrap(module: ModuleType) -> None:
        for name in ("Embedding", "QuantizedEmbedding"):
            if (layer := vars(module).get(name)) and layer.__module__ == module.__name__:
                layer.__call__ = counting(layer.__call__)

    def counting(call: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(call)
        def count_and_call(layer: Any, x: Any) -> Any:
            events.send(fed=getattr(x, "size", 0))
            return call(layer, x)

        return count_and_call

    OnImport(wrap, "mlx.nn.layers")


class Tracer:
    def __init__(
        self, folders: Sequence[str], lines: Mapping[str, Sequence[int]], events: Events
    ) -> None:
        self._folders, self._events = folders, events
        self._lines = {file: set(numbers) for file, numbers in lines.items()}
        self._replacements = Replacements(folders)
        self._told: set[object] = set()
        self._ways: dict[str, Trace | None] = {}  # How to follow a call, by its file.
        self._has_lines: dict[CodeType, bool] = {}
        sys.settrace(self._on_call)
        threading.settrace(self._on_call)

    def look_at_the_names(self) -> None:
        for name, codes in self._replacements.now().items():
            places = [[c.co_filename, c.co_firstlineno, c.co_qualname] for c in codes]
            self._tell(replaced=name, by=places[:20])

    def _tell(self, **event: Any) -> None:
        if (key := repr(event)) not in self._told:
            self._told.add(key)
            self._events.send(**event)

    def _on_call(self, frame: FrameType, event: str, value: Any) -> Trace | None:
        """This runs for every call in the process, so it does the least."""
        try:
            way = self._ways[frame.f_code.co_filename]
        except KeyError:
            way = self._ways[frame.f_code.co_filename] = self._way_for(frame)
        return way and way(frame, event, value)

    def _way_for(self, frame: FrameType) -> Trace | None:
        if str(frame.f_globals.get("__name__")).startswith("mlx_lm."):
            return None if is_own(frame.f_code.co_filename, self._folders) else self._in_mlx_lm
        return self._in_the_project if is_own(frame.f_code.co_filename, self._folders) else None

    def _in_mlx_lm(self, frame: FrameType, *_: Any) -> None:
        code, caller = frame.f_code, frame.f_back or frame
        if code.co_flags & CO_OPTIMIZED and code not in self._told:
            self._told.add(code)
            file = re.sub(r".*/(?=mlx_lm/)", "", caller.f_code.co_filename)
            self._tell(
                original=f"{frame.f_globals['__name__']}.{code.co_qualname}",
                by=[file, *_place(caller)[1:]],
                instead_of=self._replacements.bypassed(frame),
            )

    def _in_the_project(self, frame: FrameType, *_: Any) -> Trace:
        code = frame.f_code
        if code not in self._has_lines:
            wanted = self._lines.get(code.co_filename, ())
            self._has_lines[code] = any(line in wanted for *_, line in code.co_lines())
            if code.co_flags & CO_OPTIMIZED:
                self._tell(called=[code.co_filename, code.co_firstlineno, code.co_qualname])
            elif code.co_name == "<module>":
                frame.f_globals.setdefault("hasattr", self._hasattr)
                frame.f_globals.setdefault("getattr", self._getattr)
        frame.f_trace_lines = self._has_lines[code]
        return self._within

    def _within(self, frame: FrameType, event: str, value: Any) -> Trace:
        if event == "line" and frame.f_lineno in self._lines[frame.f_code.co_filename]:
            self._tell(line=_place(frame))
        elif event == "exception" and self._is_telling(value[1], value[2]):
            error = value[1]
            text = str(error).removesuffix(f" ({getattr(error, 'path', None)})")
            self._tell(raised=f"{type(error).__name__}: {text[:300]}", at=_place(frame))
        return self._within

    def _is_telling(self, error: BaseException, traceback: TracebackType | None) -> bool:
        """Each counts once, in the first of the project's lines that it reaches."""
        below = []
        while traceback := traceback and traceback.tb_next:
            below.append(traceback.tb_frame)
        if any(is_own(each.f_code.co_filename, self._folders) for each in below):
            return False
        if isinstance(error, _CONTROL_FLOW) or not isinstance(error, Exception):
            return False
        is_theirs = any(_is_of_mlx(each.f_globals.get("__name__")) for each in below)
        return is_theirs or isinstance(error, _OF_A_CHANGE) or str(error).startswith("[")

    def _hasattr(self, owner: object, name: str) -> bool:
        return self._ask(owner, name) is not _NOTHING

    def _getattr(self, owner: object, name: str, *default: object) -> object:
        if not default:
            return builtins.getattr(owner, name)
        return default[0] if (found := self._ask(owner, name)) is _NOTHING else found

    def _ask(self, owner: object, name: str) -> object:
        found = builtins.getattr(owner, name, _NOTHING)
        if home := _home_of(owner):
            self._tell(
                asked=f"{home}.{name}", has=found is not _NOTHING, at=_place(sys._getframe(2))
            )
        return found


def _home_of(owner: object) -> str | None:
    """The module or class of mlx-lm or mlx that it is, or is an instance of."""
    if type(owner) is ModuleType:
        return owner.__name__ if _is_of_mlx(owner.__name__) else None
    family = (owner if issubclass(type(owner), type) else type(owner)).__mro__  # type: ignore[attr-defined]
    theirs = (each for each in family if str(each.__module__).startswith(("mlx_lm.", "mlx.core")))
    return next((f"{each.__module__}.{each.__qualname__}" for each in theirs), None)


def _is_of_mlx(module: object) -> bool:
    return str(module).partition(".")[0] in ("mlx", "mlx_lm")


def _place(frame: FrameType) -> list[object]:
    return [frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_qualname]
