"""Lets the workers of a benchmark run one at a time, round by round."""

import os
import select
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import Popen

from stopgap_harness.bench.settings import ASKING, GRANTING
from stopgap_harness.worker.forked import Forked

Turn = tuple[int, int]  # A case, and a round of it.


def make_fifos(folder: Path) -> None:
    for name in (ASKING, GRANTING):
        os.mkfifo(folder / name)


@dataclass
class Player:
    folder: Path
    process: Popen[bytes] | Forked
    timeout: float
    waits_for: Turn | None = None
    timed_out: bool = False
    _fifos: list[int] = field(default_factory=list)

    def __enter__(self) -> "Player":
        # For reading and writing, so that neither side's open() blocks or meets an end of file.
        self._fifos = [os.open(self.folder / name, os.O_RDWR) for name in (ASKING, GRANTING)]
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in self._fifos:
            os.close(descriptor)

    def play(self) -> None:
        os.write(self._fifos[1], b".")
        self.settle(self.timeout)

    def settle(self, timeout: float) -> None:
        """Wait until it asks for its next turn, or is over."""
        self.waits_for, deadline = None, time.monotonic() + timeout
        while not select.select(self._fifos[:1], [], [], 0.2)[0]:
            self.timed_out = time.monotonic() > deadline
            if self.timed_out:
                self.process.kill()
            if self.timed_out or self.process.poll() is not None:
                return
        case, round = map(int, os.read(self._fifos[0], 64).split())
        self.waits_for = case, round


def take_turns(players: Sequence[Player], on_turn: Callable[[Turn], None]) -> None:
    for player in players:
        player.settle(max(player.timeout, 120))
    while turns := [player.waits_for for player in players if player.waits_for]:
        on_turn(turn := min(turns))
        # Forwards and backwards in turn, so that no side gains by its place in the order.
        for player in players[:: 1 if turn[1] % 2 else -1]:
            if player.waits_for == turn:
                player.play()
