"""Follows one worker, whatever its job, until it ends, crashes or hangs."""

import asyncio
import json
import math
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import Popen
from typing import Any

from stopgap_harness.wire.events import EVENT_PIPE, TURN_PIPE, Event, log_file
from stopgap_harness.wire.forking import Forked

OUT_OF_TIME = "the time budget ran out"

_POLL_SECONDS = 0.05  # For a worker that dies: its pipe stays open.
_LOG_LIMIT = 8000
# Starting a worker takes seconds, however little time its work is given.
_LEAST_START_SECONDS = 120
_SIGNS_OF_WORK = ("installing", "at_stake", "turn", "ready", "inputs", "running")


@dataclass
class Worker:
    folder: Path
    process: Popen[bytes] | Forked
    pipes: dict[str, int]
    timeout: float  # How long it may stay silent.
    events: list[Event] = field(default_factory=list)
    latest: Event = field(default_factory=dict)  # The last value that it sent under each key.
    trouble: str | None = None  # Why it did not finish.
    _unread: bytes = b""

    @property
    def is_done(self) -> bool:
        return "done" in self.latest

    def having(self, key: str) -> list[Event]:
        return [event for event in self.events if key in event]

    def sent(self, key: str) -> list[Any]:
        return [event[key] for event in self.having(key)]

    def log(self) -> str:
        """The end of what it has printed since its current scenario began."""
        printed = log_file(self.folder).read_bytes()[self.latest.get("log_at", 0) :]
        return printed[-_LOG_LIMIT:].decode(errors="replace")

    def last_words(self) -> str:
        lines = [line for line in self.log().splitlines() if not line.startswith("[transformers]")]
        return next((line.strip() for line in reversed(lines) if line.strip()), "")

    async def follow(self, deadline: float = math.inf) -> None:
        """Gather its events until it is done, is in trouble or waits for its turn."""
        last_heard = time.monotonic()
        while not (self.trouble or self.is_done):
            status = self.process.poll()  # Before reading, so that no last event is missed.
            if news := self._receive():
                last_heard = time.monotonic()
            is_at_work = any(map(self.latest.get, _SIGNS_OF_WORK))
            limit = self.timeout if is_at_work else max(self.timeout, _LEAST_START_SECONDS)
            if self.is_done or any("turn" in event for event in news):
                return
            if status is not None:
                self.trouble = self.latest.get("ended") or _describe_exit(status)
            elif time.monotonic() > deadline:
                self.trouble = OUT_OF_TIME
            elif time.monotonic() - last_heard > limit:
                self.trouble = f"timed out: the worker hung for {limit:g} s"
            else:
                await self._wait_for_news()
        if self.trouble:
            self.process.kill()

    async def take_turn(self) -> None:
        os.write(self.pipes[TURN_PIPE], b".")
        await self.follow()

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


def _describe_exit(status: int) -> str:
    if status < 0:
        return f"the worker crashed ({signal.strsignal(-status)})"
    return f"the worker exited with status {status}"
