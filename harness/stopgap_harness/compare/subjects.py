"""The models to compare: real weights, a configuration alone, or an architecture."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stopgap_harness import limits
from stopgap_harness.errors import UsageError
from stopgap_harness.files import typed_path
from stopgap_harness.hunt.architectures import architecture_for, architectures_in
from stopgap_harness.hunt.real_configs import real_config
from stopgap_harness.running.options import option_words
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.weights import is_local, local_folder, locate_weights
from stopgap_harness.wire.settings import Weights

PROMPTS = (
    "Explain in two sentences why the sky is blue.",
    "Write a Python function that reverses a string.",
    "Übersetze ins Englische: «Der Zug fährt um 7:45 ab.»",
)


@dataclass(frozen=True)
class Subject:
    """With neither a configuration nor weights, it is the benchmark's built-in model."""

    name: str
    option: tuple[str, ...] = ()  # The words that name it on a command line.
    config: dict[str, Any] | None = None  # A real one, or a model type alone.
    is_real_config: bool = False
    weights: Weights | None = None
    prompts: Sequence[str] = ()

    def arch_in(self, code: Path) -> str | None:
        with suppress(UsageError):
            return architecture_for(code, self.config) if self.config else None
        return None


BUILT_IN = Subject("llama")


def of_type(model_type: str) -> Subject:
    return Subject(model_type, ("--arch", model_type), {"model_type": model_type})


def every_architecture(codes: Sequence[Path]) -> list[Subject]:
    return [*map(of_type, sorted({arch for code in codes for arch in architectures_in(code)}))]


def named(
    pool: Pool,
    models: Sequence[str],
    archs: Sequence[str],
    is_trusted: bool,
    prompts: Path | None = None,
    with_the_projects: bool = False,
) -> list[Subject]:
    """Those of the command line, and failing that, the project's."""
    texts = _read_prompts(prompts) if prompts else PROMPTS
    subjects = [*(_of_model(pool, each, is_trusted) for each in models), *map(of_type, archs)]
    if with_the_projects or not subjects:
        subjects += [_of_entry(pool, each, is_trusted) for each in pool.plan.project.models]
    if prompts and not any(each.weights for each in subjects):
        raise UsageError("--prompts goes with a --model that has weights")
    by_name = {each.name: each for each in subjects}
    return [replace(each, prompts=texts) if each.weights else each for each in by_name.values()]


def refuse_unknown(subjects: Sequence[Subject], codes: Sequence[Path]) -> None:
    for subject in subjects:
        if subject.config and not any(map(subject.arch_in, codes)):
            architecture_for(codes[-1], subject.config)  # It raises, and suggests a name.


def _of_entry(pool: Pool, entry: str, is_trusted: bool) -> Subject:
    path = pool.plan.project.root / typed_path(entry)
    # A package of the project's may have the name of a model type.
    if entry.startswith(("/", ".", "~")) or path.is_file() or (path / "config.json").exists():
        return replace(_of_model(pool, str(path), is_trusted), name=entry)
    return _of_model(pool, entry, is_trusted) if "/" in entry else of_type(entry)


def _of_model(pool: Pool, model: str, is_trusted: bool) -> Subject:
    option = tuple(option_words("--model", model))
    is_path = is_local(model) or model.endswith(".json")
    if is_path and not any(typed_path(model).glob("*.safetensors")):
        return Subject(model, option, real_config(model, pool.workspace), is_real_config=True)
    weights = Weights(model, local_folder(model, is_trusted), trust_remote_code=is_trusted)
    if not weights.folder:
        pool.progress.note(f"Downloading {model} from Hugging Face, unless cached")
        weights = locate_weights(weights, pool.workspace)
    trust = option_words("--trust-remote-code", is_trusted)
    return Subject(model, (*option, *trust), weights=weights)


def _read_prompts(file: Path) -> list[str]:
    try:
        lines = limits.read(file, "prompt").decode("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"--prompts {file}: {error}") from None
    if not (prompts := [line for line in lines if line.strip()]):
        raise UsageError(f"--prompts {file}: it is empty. Write one prompt a line")
    return prompts
