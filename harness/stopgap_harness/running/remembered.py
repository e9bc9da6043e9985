"""Results of our own code, kept under a digest of all that they depend on.

Those on a published release stay. Others stay only until their run ends, for `--resume`.
"""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from stopgap_harness.files import cache_folder, write_whole
from stopgap_harness.running.digests import Digests, digest_of
from stopgap_harness.running.plan import Plan
from stopgap_harness.running.workspace import Workspace
from stopgap_harness.targets.environments import Testable

Kept = TypeVar("Kept")


class Store:
    def __init__(self, workspace: Workspace) -> None:
        self.digests = Digests(workspace)
        self.reused: Counter[str] = Counter()  # How many results it has given, by target.
        self.errors: Counter[str] = Counter()  # How many generated inputs ended in one.
        self.unfinished: list[Path] = []

    def entry_for(self, plan: Plan, target: Testable, *work: object) -> "Entry":
        """`work` is all else that matters. It must hold no code of a project's."""
        # A server or an interpreter could have changed without our knowing.
        if not target.setup().has_our_mlx:
            return NO_ENTRY
        options = plan.options
        conditions = plan.device, plan.weights, plan.timeout, options.isolate, target.variables()
        packages = plan.project.catalog.gated_packages()
        code = self.digests.common, self.digests.of_target(target)
        name = digest_of(code, conditions, packages, work)[:32]
        if target.is_published and not plan.weights:
            return Entry(cache_folder("results") / target.id / name, not options.fresh)
        self.unfinished.append(file := cache_folder("unfinished") / name)
        return Entry(file, options.resume and not options.fresh)

    def close(self) -> None:
        for file in self.unfinished:
            file.unlink(missing_ok=True)


class Entry:
    def __init__(self, file: Path | None, may_be_read: bool) -> None:
        self._file, self._may_be_read = file, may_be_read

    def read(self, kind: type[Kept]) -> Kept | None:
        if self._file and self._may_be_read:
            with suppress(KeyError, OSError, TypeError, ValueError, msgspec.ValidationError):
                return msgspec.convert(json.loads(self._file.read_bytes())["remembered"], kind)
        return None

    def write(self, kept: object) -> None:
        if self._file:
            with suppress(OSError):  # It only saves time, so a full disk must not cost a result.
                self._file.parent.mkdir(exist_ok=True)
                write_whole(
                    self._file, json.dumps({"remembered": msgspec.to_builtins(kept)}).encode()
                )

    def forget(self) -> None:
        if self._file:
            self._file.unlink(missing_ok=True)


NO_ENTRY = Entry(None, may_be_read=False)
