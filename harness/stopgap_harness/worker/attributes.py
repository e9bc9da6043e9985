"""Which of mlx-lm's attributes a patch really changes."""

import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType

# Each value by its name, with the parts of it that can be changed in place.
Snapshot = dict[str, list[object]]

_PYTHONS_OWN = ("__builtins__", "__warningregistry__", "__slotnames__", "__annotations__")


class OnImport:
    """Calls back with each module of a package, once it has run and before anyone can patch it."""

    def __init__(self, callback: Callable[[ModuleType], None], package: str = "mlx_lm") -> None:
        self._callback, self._package = callback, package
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not f"{name}.".startswith(f"{self._package}."):
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_note(module: ModuleType) -> None:
                execute(module)
                self._callback(module)

            spec.loader.exec_module = execute_and_note  # type: ignore[method-assign]
        return spec


class Watch:
    def __init__(self) -> None:
        self._modules: dict[str, ModuleType] = {}
        self._before: dict[str, Snapshot] = {}
        OnImport(self._note)

    def _note(self, module: ModuleType) -> None:
        self._modules[module.__name__] = module
        self._before[module.__name__] = dict(_attributes(module.__name__, module))

    def original(self, name: str) -> object:
        return next((each[name][0] for each in [*self._before.values()] if name in each), None)

    def changes(self) -> dict[str, list[str]]:
        """`marks` are those of the added names that do nothing."""
        replaced, added, marks = [], [], []
        for name, module in sorted(sys.modules.items()):
            if name.partition(".")[0] != "mlx_lm":
                continue
            if name not in self._before:
                # A folder with no __init__.py runs no code.
                if getattr(module, "__file__", None) or not hasattr(module, "__path__"):
                    added.append(name)
                continue
            if module is not self._modules[name]:
                replaced.append(name)
                continue
            before, now = self._before[name], dict(_attributes(name, module))
            changed = [key for key in before if not _is_same(before[key], now.get(key, []))]
            replaced += _outermost(changed)
            new = _outermost([key for key in now if key not in before], changed)
            added += new
            marks += [key for key in new if _is_only_a_mark(now[key][0])]
        return {"replaced": replaced, "added": _outermost(added), "marks": marks}


def _attributes(prefix: str, owner: object) -> Iterator[tuple[str, list[object]]]:
    for name, value in list(vars(owner).items()):
        dotted = f"{prefix}.{name}"
        is_submodule = isinstance(value, ModuleType) and value is sys.modules.get(dotted)
        if is_submodule or name in _PYTHONS_OWN:
            continue
        is_code = isinstance(value, type | FunctionType)
        is_at_home = is_code and f"{value.__module__}.{value.__qualname__}" == dotted
        if isinstance(value, FunctionType) and is_at_home:
            yield dotted, [value, value.__code__, value.__defaults__, value.__kwdefaults__]
        elif isinstance(value, dict):
            yield dotted, [value, *value, *value.values()]
        else:
            yield dotted, [value, *value] if isinstance(value, list | set) else [value]
        if isinstance(value, type) and is_at_home:
            yield from _attributes(dotted, value)


def _is_only_a_mark(value: object) -> bool:
    """A flag, or an original that is kept for later."""
    is_code = callable(value) or isinstance(value, property | classmethod | ModuleType)
    return not is_code or str(getattr(value, "__module__", "")).startswith("mlx_lm.")


def _is_same(before: list[object], now: list[object]) -> bool:
    return list(map(id, before)) == list(map(id, now))


def _outermost(names: list[str], covered: Sequence[str] = ()) -> list[str]:
    """A class that is replaced whole is one change."""
    prefixes = tuple(f"{name}." for name in [*names, *covered])
    return [name for name in names if not name.startswith(prefixes)]
