"""Runs code right after a module is imported, without importing it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Watcher:
    def __init__(self) -> None:
        self.waiting: list[tuple[str, Callable[[], None]]] = []
        self._is_asking = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._is_asking or not any(name == awaited for awaited, _ in self.waiting):
            return None
        # Another import hook may ask us in turn. Python holds its import lock meanwhile.
        self._is_asking = True
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path)
            spec = next(filter(None, specs), None)
        finally:
            self._is_asking = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_then_call(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # Some loaders serve many modules.
                    self._call(name)

            spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec

    def forget(self, entry: tuple[str, Callable[[], None]]) -> None:
        if entry in self.waiting:
            self.waiting.remove(entry)

    def _call(self, name: str) -> None:
        for entry in [each for each in self.waiting if each[0] == name]:
            self.forget(entry)
            entry[1]()


_watcher = _Watcher()


def after_import(name: str, callback: Callable[[], None]) -> Callable[[], None]:
    """Call back once the module has been imported. Returns a function that cancels this."""
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
    _watcher.waiting.append((name, callback))
    return lambda: _watcher.forget((name, callback))
