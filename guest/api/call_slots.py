"""Limits the tool calls in flight. The rest wait here, so that a cancelled one is never sent."""

import contextlib
import threading
from collections import deque

from ..errors import RunEndedError
from ..interrupts import interrupts
from ..lazy_imports import asyncio

_CALLS_IN_FLIGHT = 64


class Slots:
    """A fair semaphore for one run, shared by every thread and event loop."""

    def __init__(self) -> None:
        self._free = _CALLS_IN_FLIGHT
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._lock = threading.Lock()
        self._is_closed = False

    async def acquire(self) -> None:
        with interrupts, self._lock:
            if self._free:
                self._free -= 1
                return
            turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._waiting.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise
        if self._is_closed:
            raise RunEndedError("the run that made this call has ended, so it was not sent")

    def release(self) -> None:
        with interrupts, self._lock:
            while self._waiting:
                if not (turn := self._waiting.popleft()).done():
                    with contextlib.suppress(RuntimeError):
                        turn.get_loop().call_soon_threadsafe(self._hand_over, turn)
                        return
            self._free += 1

    def _hand_over(self, turn: "asyncio.Future[None]") -> None:
        if turn.done():
            self.release()
        else:
            turn.set_result(None)

    def close(self) -> None:
        self._is_closed = True
        while self._waiting:
            self.release()
