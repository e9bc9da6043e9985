"""`stopgap new`: a scenario, a patch and its entry, which run as they are."""

from pathlib import Path

from stopgap_harness.errors import UsageError
from stopgap_harness.project.config import ID, config_to_edit, open_project, read_settings
from stopgap_harness.project.editing import add_entries, one_at_a_time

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
    with one_at_a_time(config := config_to_edit(given)):
        return _write(id, config)


def _write(id: str, config: Path) -> list[Path]:
    project = open_project(config)
    root = project.root
    if id in [each.id for each in project.catalog.patches] + [
        s.id for s in project.catalog.scenarios
    ]:
        raise UsageError(f"there is already a patch or a scenario {id!r}")

    name = id.lower().replace("-", "_").replace(".", "_")
    module = f"patch_{name}"
    listed = ((config.exists() and read_settings(config)) or {}).get("scenarios", [])
    places = [listed] if isinstance(listed, str) else listed
    scenarios = next((place for place in places if (root / place).is_dir()), _SCENARIOS)
    code = project.pythonpath[0]
    files = {
        root / scenarios / f"test_{name}.py": _SCENARIO.format(id=id, name=name, gate=_GATE),
        code / f"{module}.py": _PATCH,
    }
    for file in files:
        if file.exists() or file.is_symlink():
            raise UsageError(f"{file} exists already")
    entry = {"id": id, "install": f"{module}:install", "affects": _GATE, "scenarios": [id]}
    add_entries(config, {} if scenarios in places else {"scenarios": [scenarios]}, [entry])
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return [*files, config]
