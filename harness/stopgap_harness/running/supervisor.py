"""Follows one worker, whatever its job, until it ends, crashes or hangs."""

import asyncio
import json
import math
import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import Popen
from typing import Any, Literal

from stopgap_harness.wire.events import EVENT_PIPE, TURN_PIPE, Event, log_file
from stopgap_harness.wire.forking import Forked
from stopgap_harness.wire.shortages import DISK, MEMORY, shortage_in

# With "starved", the machine lacked memory or disk space.
Ending = Literal["crashed", "exited", "hung", "out of time", "starved"]

OUT_OF_TIME = "the time budget ran out"

_POLL_SECONDS = 0.05  # For a worker that dies: its pipe stays open.
_LOG_LIMIT = 8000
_LEAST_FREE_BYTES = 2**18
# Starting a worker takes seconds, however little time its work is given.
_LEAST_START_SECONDS = 120


@dataclass
class Worker:
    folder: Path
    process: Popen[bytes] | Forked
    pipes: dict[str, int]
    timeout: float  # How long it may stay silent.
    events: list[Event] = field(default_factory=list)
    latest: Event = field(default_factory=dict)  # The last value that it sent under each key.
    ending: Ending | None = None  # If it did not finish.
    trouble: str | None = None  # The same in words.
    _unread: bytes = b""

    @property
    def is_done(self) -> bool:
        return "done" in self.latest

    def having(self, key: str) -> list[Event]:
        return [event for event in self.events if key in event]

    def sent(self, key: str) -> list[Any]:
        return [event[key] for event in self.having(key)]

    def log(self) -> str:
        """The end of what it has printed since its current case began."""
        return self._printed()[-_LOG_LIMIT:]

    def last_words(self) -> str:
        lines = [line for line in self.log().splitlines() if not line.startswith("[transformers]")]
        return next((line.strip() for line in reversed(lines) if line.strip()), "")

    def account(self) -> str:
        """Why it gave no more results."""
        cause, last_words = self.trouble or "pytest did not run it", self.last_words()
        if self.ending == "starved":
            return cause
        if installing := self.latest.get("installing"):
            last_words = self.latest.get("cause") or last_words
            cause += f" while installing {installing}: {last_words}".removesuffix(": ")
        elif last_words and "at_stake" not in self.latest:
            cause += f" before its work began: {last_words}"
        if self.latest.get("starting") == "metal":
            cause += ". Metal does not answer here; --device cpu runs without it"
        return cause

    async def follow(
        self, deadline: float = math.inf, on_event: Callable[[Event], None] = lambda event: None
    ) -> None:
        """Gather its events until it is done, is in trouble or waits for its turn."""
        last_heard = time.monotonic()
        while not (self.trouble or self.is_done):
            status = self.process.poll()  # Before reading, so that no last event is missed.
            if news := self._receive():
                last_heard = time.monotonic()
            for event in news:
                on_event(event)
            is_at_work = self.latest.get("installing") or self.latest.keys() & {"at_stake", "turn"}
            limit = self.timeout if is_at_work else max(self.timeout, _LEAST_START_SECONDS)
            if self.is_done or any("turn" in event for event in news):
                return
            if status is not None:
                self.ending, self.trouble = self._ended_with(status)
            elif time.monotonic() > deadline:
                self.ending, self.trouble = "out of time", OUT_OF_TIME
            elif time.monotonic() - last_heard > limit:
                self.ending, self.trouble = "hung", f"timed out: the worker hung for {limit:g} s"
            else:
                await self._wait_for_news()
        if self.trouble:
            self.process.kill()

    async def take_turn(self) -> None:
        os.write(self.pipes[TURN_PIPE], b".")
        await self.follow()

    def shortage(self, said: str = "") -> str | None:
        """What the machine lacked, if that is why this went wrong. A full disk takes no log."""
        is_full = shutil.disk_usage(self.folder).free < _LEAST_FREE_BYTES
        return f"{DISK} (at {self.folder.parents[1]})" if is_full else shortage_in(said)

    def _printed(self) -> str:
        printed = log_file(self.folder).read_bytes()[self.latest.get("log_at", 0) :]
        return printed.decode(errors="replace")

    def _ended_with(self, status: int) -> tuple[Ending, str]:
        if said := self.latest.get("ended"):
            return "exited", said
        # Python's own report of a fatal signal follows the last words of whoever raised it.
        before_the_end = (
            self._printed().partition("Fatal Python error")[0].strip().rpartition("\n")[2]
        )
        if shortage := self.shortage(before_the_end):
            return "starved", shortage
        if status == -signal.SIGKILL:
            return "starved", f"the worker was killed, most likely as {MEMORY}"
        if status < 0:
            return "crashed", f"the worker crashed ({signal.strsignal(-status)})"
        return "exited", f"the worker exited with status {status}"

    def _receive(self) -> list[Event]:
        with suppress(BlockingIOError):
            while True:
                self._unread += os.read(self.pipes[EVENT_PIPE], 2**16)
        *lines, self._unread = self._unread.split(b"\n")
        news = [json.loads(line) for line in lines]
        for event in news:
            self.latest |= event
        self.events += news
        return news

    async def _wait_for_news(self) -> None:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self.pipes[EVENT_PIPE], arrived.set)
        timer = loop.call_later(_POLL_SECONDS, arrived.set)
        try:
            await arrived.wait()
        finally:
            timer.cancel()
            loop.remove_reader(self.pipes[EVENT_PIPE])


@contextmanager
def open_pipes(folder: Path) -> Iterator[dict[str, int]]:
    pipes = {}
    try:
        for name in (EVENT_PIPE, TURN_PIPE):
            os.mkfifo(folder / name)
            # For reading and writing, so that neither side's open() blocks or meets an end of file.
            pipes[name] = os.open(folder / name, os.O_RDWR | os.O_NONBLOCK)
        yield pipes
    finally:
        for descriptor in pipes.values():
            os.close(descriptor)
