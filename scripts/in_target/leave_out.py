"""`leave_out:PATCH__N` installs a patch without its Nth edit, or whole if N is `none`.

As a script, this lists the edits.
"""

import json
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch as replaced

from mlx_stopgap._core.catalog import PATCHES
from mlx_stopgap._core.edits import Edits
from mlx_stopgap._core.gates import gate_of


def install(patch_id: str, left_out: int | None) -> tuple[Edits, list[str]]:
    edits, names = Edits(place=list(PATCHES).index(patch_id)), list[str]()

    def unless_left_out(make: Callable[..., None], *arguments: Any) -> None:
        names.append(" ".join(filter(None, map(_name_of, arguments[:3]))))
        if len(names) - 1 != left_out:
            make(*arguments)

    kinds = ("set", "wrap_method", "wrap_function")
    spies: dict[str, Any] = {k: partial(unless_left_out, getattr(edits, k)) for k in kinds}
    with replaced.multiple(edits, **spies):
        PATCHES[patch_id].install(edits)
    return edits, names


def _name_of(argument: Any) -> str:
    if isinstance(argument, str):
        return argument
    if isinstance(argument, partial):
        return _name_of(argument.func)
    if not hasattr(argument, "__name__"):
        return ""
    home = getattr(argument, "__module__", "")
    return f"<- {home}.{argument.__name__}" if "stopgap" in home else str(argument.__name__)


def __getattr__(name: str) -> Callable[[], object]:
    module, _, place = name.rpartition("__")
    if not module or not place:
        raise AttributeError(name)
    return partial(install, module.replace("_", "-"), None if place == "none" else int(place))


if __name__ == "__main__":
    listing = {}
    for id in (id for id in PATCHES if gate_of(id).is_on):
        made, listing[id] = install(id, None)
        made.undo()
    print(json.dumps(listing))
