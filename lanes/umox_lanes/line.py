"""The queue policy of every lane: interactive work first, and background work never starves."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

from umox_lanes.request import Priority

# Longer than most chat turns, which so keep the lane to themselves.
PATIENCE_SECONDS = 5.0

T = TypeVar("T")


class Line(Generic[T]):
    """A lane's requests, running and waiting, oldest first within each priority.

    Once background work has yielded for `PATIENCE_SECONDS`, its oldest request joins the back
    of the interactive line. Only one does so at a time, so a backlog never buries a new chat.
    """

    def __init__(self) -> None:
        self.interactive: list[T] = []
        self.background: list[T] = []
        self._promoted: T | None = None
        self._yielding_since: float | None = None

    def add(self, item: T, priority: Priority) -> None:
        (self.background if priority is Priority.BACKGROUND else self.interactive).append(item)

    def remove(self, item: T) -> None:
        (self.background if item in self.background else self.interactive).remove(item)
        if item is self._promoted:
            self._promoted = None

    def order(self, now: float) -> list[T]:
        if not (self.background and any(i is not self._promoted for i in self.interactive)):
            self._yielding_since = None
        elif self._yielding_since is None:
            self._yielding_since = now
        elif self._promoted is None and now - self._yielding_since >= PATIENCE_SECONDS:
            self._promoted = self.background.pop(0)
            self.interactive.append(self._promoted)
        return self.interactive + self.background


class Slots:
    """Hands out slots in the order of a `Line`, for an engine that cannot pause a request."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._line: Line[asyncio.Event] = Line()

    @asynccontextmanager
    async def take(self, priority: Priority) -> AsyncIterator[None]:
        turn = asyncio.Event()
        self._line.add(turn, priority)
        try:
            self._hand_out()
            await turn.wait()
            yield
        finally:
            self._line.remove(turn)
            self._hand_out()

    def _hand_out(self) -> None:
        turns = self._line.order(time.monotonic())
        waiting = [turn for turn in turns if not turn.is_set()]
        for turn in waiting[: self._count - (len(turns) - len(waiting))]:
            turn.set()
