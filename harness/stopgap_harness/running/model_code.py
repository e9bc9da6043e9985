"""Finds the Python files that a model folder asks to have run."""

from collections.abc import Iterator
from pathlib import Path

from stopgap_harness import limits
from stopgap_harness.errors import UsageError

SETTINGS = ("config.json", "tokenizer_config.json")


def refuse_own_code(model: str, folder: Path) -> None:
    """mlx-lm does so itself only since 0.32."""
    for name in SETTINGS:
        if not (folder / name).is_file():
            continue
        try:
            settings = limits.read_json(folder / name, "model configuration")
            code = next(_code_named_in(name, settings), None)
        except (AttributeError, RecursionError, ValueError):
            raise UsageError(f"--model {model}: {name} is not a JSON object") from None
        if code is not None:
            raise UsageError(
                f"--model {model}: its {name} asks to run {code}. "
                "If you trust that file, add --trust-remote-code"
            )


def _code_named_in(name: str, settings: dict[str, object]) -> Iterator[str]:
    """An `auto_map` in config.json is for transformers' own models, which mlx-lm does without."""
    if name == "config.json":
        if (file := settings.get("model_file")) is not None:
            yield str(file)
        return
    classes = settings.get("auto_map")
    classes = classes.get("AutoTokenizer") if isinstance(classes, dict) else classes
    for each in filter(None, classes if isinstance(classes, list) else []):
        yield f"{str(each).rpartition('.')[0]}.py"
