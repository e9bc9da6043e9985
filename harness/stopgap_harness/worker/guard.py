"""Checks that a worker runs the target's own, unpatched mlx-lm. Otherwise a verdict could lie."""

import importlib.util
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from stopgap_harness.wire.jobs import Setup
from stopgap_harness.worker.attributes import Watch


@dataclass
class Guard:
    setup: Setup
    watch: Watch | None = None  # On stock, where a project's own code is imported.

    def check_start(self) -> None:
        if self.setup.release and (installed := version("mlx-lm")) != self.setup.release:
            raise RuntimeError(
                f"this is mlx-lm {installed}, not {self.setup.release}: delete {sys.prefix}"
            )
        if early := {"mlx_lm", "mlx_stopgap"} & sys.modules.keys():
            raise RuntimeError(
                f"this Python imports {min(early)} as it starts (a .pth file or sitecustomize?), "
                "so it may be patched already: give mlx-lm's folder as the target"
            )
        if objection := self.objection():
            raise RuntimeError(objection)

    def objection(self) -> str | None:
        """Why an outcome would not count."""
        if home := self.setup.source or self.setup.home or (self.setup.release and sys.prefix):
            spec = importlib.util.find_spec("mlx_lm")
            if not (spec and Path(str(spec.origin)).is_relative_to(home)):
                return f"mlx_lm comes from {spec and spec.origin}, which is not the target"
        if self.watch and (replaced := self.watch.changes()["replaced"]):
            return f"what your scenarios import has patched the stock arm: {', '.join(replaced)}"
        return None
