"""`stopgap new`: a scenario, a patch and its entry, which run as they are."""

import codecs
from pathlib import Path

import tomlkit

from stopgap_harness.errors import UsageError
from stopgap_harness.files import write_whole
from stopgap_harness.project.config import ID, find_config, load_project, read_settings

_GATE = ">=0.31.2,<0.32"
_SCENARIOS = "tests/upstream"

_SCENARIO = '''\
from stopgap_harness.kit import control, expect, scenario
from stopgap_harness.kit.processors import always


# An example that shows a real fault. Put your own in its place.
@scenario("{id}", faulty_in="{gate}")
def test_{name}(engine, counter, record):
    """A request keeps its sampler after a request that had none."""
    sevens = counter.request(max_tokens=3, sampler=always(7))
    control(engine().run(sevens).tokens == (7, 7, 7), "alone, the request gets its sampler")

    used = engine()
    used.run(counter.request(max_tokens=2))
    reply = used.run(sevens)

    record(tokens=reply.tokens)
    expect(reply.tokens, (7, 7, 7), "tokens")
'''
_PATCH = '''\
"""An example. Replace it, or point `install` in pyproject.toml at a patch that you have."""

import importlib


def install():
    batch = importlib.import_module("mlx_lm.generate").GenerationBatch
    original = batch.filter

    def filter_samplers_too(self, keep):
        original(self, keep)
        if not any(self.samplers):
            self.samplers = [None] * len(keep)

    batch.filter = filter_samplers_too
'''


def scaffold(id: str, given: Path | None) -> list[Path]:
    """Return the files that were written. None of the user's is overwritten."""
    if not ID.fullmatch(id) or len(id) > 80:
        raise UsageError(f"{id!r} may hold up to 80 letters, digits and hyphens, as in slot-guard")
    config = find_config(given) or Path("pyproject.toml").resolve()
    is_set_up = config.exists() and read_settings(config) is not None
    project, root = load_project(config if is_set_up else None), config.parent
    if id in [each.id for each in project.catalog.patches] + [
        s.id for s in project.catalog.scenarios
    ]:
        raise UsageError(f"there is already a patch or a scenario {id!r}")

    name = id.lower().replace("-", "_").replace(".", "_")
    module = f"patch_{name}"
    original = config.read_bytes() if config.exists() else b""
    edited, scenarios = _with_entry(original, root, id, module)
    code = project.pythonpath[0] if is_set_up else root / "src" if (root / "src").is_dir() else root
    files = {
        root / scenarios / f"test_{name}.py": _SCENARIO.format(id=id, name=name, gate=_GATE),
        code / f"{module}.py": _PATCH,
    }
    for file in files:
        if file.exists():
            raise UsageError(f"{file} exists already")
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    write_whole(config.resolve(), edited)
    return [*files, config]


def _with_entry(original: bytes, root: Path, id: str, module: str) -> tuple[bytes, str]:
    """Returns the edited file and the scenarios' folder. Comments and line endings are kept."""
    document = tomlkit.parse(original.decode("utf-8-sig").replace("\r\n", "\n"))
    settings = document.setdefault("tool", tomlkit.table(True)).setdefault("stopgap", {})
    listed = settings.get("scenarios", [])
    places = [listed] if isinstance(listed, str) else list(listed)
    folder = next((str(place) for place in places if (root / place).is_dir()), _SCENARIOS)
    if folder not in places:
        settings["scenarios"] = [*places, folder]
    patches = settings.setdefault("patch", tomlkit.aot())
    if not isinstance(patches, list):
        raise UsageError("write [[tool.stopgap.patch]], in double brackets, to have several")
    patches.append({"id": id, "install": f"{module}:install", "affects": _GATE, "scenarios": [id]})
    text = tomlkit.dumps(document).replace("\n", "\r\n" if b"\r\n" in original else "\n")
    return text.encode("utf-8-sig" if original.startswith(codecs.BOM_UTF8) else "utf-8"), folder
