"""Turns the host's SIGINT into one interruption of the current run, at a safe moment."""

# The `signal` module converts each value to an enum and back, which would slow every run.
import _signal as signal  # type: ignore[import-not-found]
import contextlib
import os
import time
from collections.abc import Callable, Iterator
from threading import get_ident

_MAIN_THREAD = get_ident()


def stop_children() -> None:
    """Ends the processes that interrupted code leaves behind, as Ctrl-C does in a terminal."""
    handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, signal.SIGTERM)
    signal.signal(signal.SIGTERM, handler)
    # Reap the children, since zombies count against the sandbox's process limit.
    deadline = time.monotonic() + 0.2
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(0, os.WNOHANG)[0]:
                time.sleep(0.005)


class _Interrupts:
    """Delivers the host's interrupts. A `with` block on it defers them until the block ends.

    Writing a frame needs such a block, so that the frame is never cut short. So does holding a
    lock: in Python 3.14, a signal can arrive between taking a lock and entering its block.
    """

    def __init__(self) -> None:
        self.has_arrived = False
        self._deliver: Callable[[], None] | None = None
        self._holds = 0
        self._held_back = False

    def arm(self, deliver: Callable[[], None]) -> None:
        self.has_arrived = self._held_back = False
        self._deliver = deliver

    def disarm(self) -> bool:
        """Stops delivering interrupts for this run, and returns whether they were enabled."""
        deliver, self._deliver = self._deliver, None
        return deliver is not None

    def raise_if_pending(self) -> None:
        if self.has_arrived and self.disarm():
            raise KeyboardInterrupt

    def install(self) -> None:
        """Installs and unblocks the SIGINT handler, which an earlier run may have changed."""
        signal.signal(signal.SIGINT, self._on_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT,))

    def _on_signal(self, *_: object) -> None:
        if self._holds:
            self._held_back = True
        elif deliver := self._deliver:
            self.has_arrived = True
            deliver()

    @contextlib.contextmanager
    def postponed(self) -> Iterator[None]:
        """Defers an interrupt during the block, and does not deliver it when the block ends.

        It is delivered when the next `with interrupts` block ends, or when the host repeats it.
        """
        holds = get_ident() == _MAIN_THREAD
        self._holds += holds
        try:
            yield
        finally:
            self._holds -= holds

    def __enter__(self) -> None:
        if get_ident() == _MAIN_THREAD:
            self._holds += 1

    def __exit__(self, *_: object) -> None:
        if get_ident() == _MAIN_THREAD:
            self._holds -= 1
            if self._held_back and not self._holds:
                self._held_back = False
                self._on_signal()


interrupts = _Interrupts()
