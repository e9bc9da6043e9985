"""Runs some probes, each with only its patch on, and prints the marks of what they run of it."""

import importlib
import json
import logging
import sys
from types import SimpleNamespace
from typing import Any

from stopgap_harness.wire.steps import Following
from stopgap_harness.worker.reach import Reach

if __name__ == "__main__":
    marks: list[str | None] = []
    events: Any = SimpleNamespace(send=lambda **event: marks.append(event.get("ran")))
    Reach(Following(**json.loads(sys.argv[1])), events)
    stopgap = importlib.import_module("mlx_stopgap")
    patches = importlib.import_module("mlx_stopgap._core.catalog").PATCHES
    logging.getLogger("mlx_stopgap").disabled = True
    for id in sys.argv[2:]:
        stopgap.apply(id, force=id, disable=patches[id].needs)
        patches[id].probe()
        stopgap.revert()
    print(json.dumps([*filter(None, marks)]))
