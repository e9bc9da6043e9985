"""Which architectures a target has. Its files are read, not imported: one may crash or hang."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlx_stopgap._core.names import unknown_name
from stopgap_harness.errors import UsageError


def architectures_in(code: Path) -> list[str]:
    files = sorted((code / "mlx_lm" / "models").glob("[!_.]*.py"))
    # A class of its own, or one that it takes from a sibling. Helper modules have neither.
    has_model = re.compile(
        rb"^(class Model\b|Model\s*=|from \.\w+ import .*\bModel\b(?! as))", re.M
    )
    return [file.stem for file in files if has_model.search(file.read_bytes())]


def chosen(code: Path, model_types: Sequence[str]) -> list[str]:
    """All, if none is named."""
    named = [architecture_for(code, {"model_type": name}) for name in model_types]
    return list(dict.fromkeys(named)) or architectures_in(code)


def architecture_for(code: Path, config: dict[str, Any]) -> str:
    """The module that mlx-lm would load for a config.json."""
    name, known = config["model_type"], architectures_in(code)
    aliases = _table(code, "MODEL_REMAPPING")
    for (model_type, architecture), module in _table(code, "MODEL_ARCHITECTURE_REMAPPING").items():
        if model_type == name and architecture in (config.get("architectures") or ()):
            return str(module)
    if aliases.get(name, name) not in known:
        raise UsageError(unknown_name("architecture", name, [*known, *aliases]))
    return str(aliases.get(name, name))


def _table(code: Path, name: str) -> dict[Any, str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.parse((code / "mlx_lm" / "utils.py").read_bytes()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
                return dict(ast.literal_eval(node.value))
    return {}
