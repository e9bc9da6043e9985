"""Limits how many workers run at once. A free slot goes to the target that is first in line."""

import asyncio
import heapq
from contextvars import ContextVar
from itertools import count

# The place in line of the target that the current task works for.
PLACE = ContextVar[float]("place", default=0)


class Slots:
    def __init__(self, number: int) -> None:
        self._free = number
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = count()

    async def __aenter__(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (PLACE.get(), next(self._arrivals), turn))
        self._hand_out()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # It had just been given its slot.
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._free += 1
        self._hand_out()

    def _hand_out(self) -> None:
        while self._free and self._waiting:
            *_, turn = heapq.heappop(self._waiting)
            if not turn.cancelled():
                self._free -= 1
                turn.set_result(None)
