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
        # One item for each free slot. A list's `pop` and `append` are atomic, so a call that need
        # not wait takes no lock.
        self._free = [None] * _CALLS_IN_FLIGHT
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._lock = threading.Lock()
        self._is_closed = False

    def take_if_free(self) -> bool:
        return not self._waiting and self._take()

    def _take(self) -> bool:
        try:
            self._free.pop()
        except IndexError:
            return False
        return True

    async def wait_and_take(self) -> None:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        # Another thread may have released a slot just before this call joined the queue.
        self._serve_waiting()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise
        if self._is_closed:
            raise RunEndedError("the run that made this call has ended, so it was not sent")

    def release(self) -> None:
        self._free.append(None)
        if self._waiting:
            self._serve_waiting()

    def _serve_waiting(self) -> None:
        with interrupts, self._lock:
            while self._waiting and self._take():
                if not self._offer(self._waiting.popleft()):
                    self._free.append(None)

    def _offer(self, turn: "asyncio.Future[None]") -> bool:
        """Returns False if that call no longer waits, or if its event loop is closed."""
        with contextlib.suppress(RuntimeError):
            if not turn.done():
                turn.get_loop().call_soon_threadsafe(self._hand_over, turn)
                return True
        return False

    def _hand_over(self, turn: "asyncio.Future[None]") -> None:
        if turn.done():
            self.release()
        else:
            turn.set_result(None)

    def close(self) -> None:
        self._is_closed = True
        while self._waiting:
            self.release()
