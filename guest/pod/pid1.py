"""PID 1 of a pod. The host can neither mount nor signal there, so everything arrives on stdin.

Code can neither trace nor stop this process, and everything in the pod ends with it. It sends the
same packets as `container_pid1`, and also the messages of `src/sandbox/kubernetes/messages.rs`.
"""

import contextlib
import importlib
import itertools
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator

from ..projects import pod_sync
from ..system import syscalls
from ..system.cgroups import has_killed_for_memory
from ..system.container_pid1 import DRAINED, EXITED, INTERRUPTED, Pipes, drain, emit, reap
from . import network
from .mirror import Mirror

_POD_MESSAGE = 7
_CHUNK = 1 << 16
# The pod ends after this many seconds without a heartbeat, which the host sends every 5.
_LONGEST_SILENCE = 30
_MOST_REQUESTS = 64
# Few pieces of a file may be unacknowledged, so that confirming an interrupt is never slow.
_MOST_PIECES_AHEAD = 4


def _send_to_host(message: bytes) -> None:
    emit(_POD_MESSAGE, message)


class _Requests:
    """Relays the requests of `pod_sync` to the host, one at a time for each connection."""

    def __init__(self, supervisor: "_Supervisor") -> None:
        self._supervisor = supervisor
        self._numbers = itertools.count()
        self._open: dict[int, socket.socket] = {}
        self._locking: set[int] = set()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(pod_sync.ADDRESS)
        self._listener.listen()
        self._listener.setblocking(False)
        self._listen()

    def _listen(self) -> None:
        self._supervisor.on(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            connection, number = self._listener.accept()[0], next(self._numbers)
            connection.setblocking(False)
            self._open[number] = connection
            self._supervisor.on(connection.fileno(), lambda: self._read(number))
        if len(self._open) >= _MOST_REQUESTS:
            self._supervisor.ignore(self._listener.fileno())

    def _read(self, number: int) -> None:
        try:
            request = self._open[number].recv(1)
        except BlockingIOError:
            return
        except OSError:
            request = b""
        self._supervisor.ignore(self._open[number].fileno())
        if request not in (pod_sync.REFRESH, pod_sync.UNLOCK, *pod_sync.LOCKS.values()):
            if number not in self._locking:
                self._open.pop(number).close()
                return self._listen()
            request = pod_sync.UNLOCK
        if request == pod_sync.UNLOCK:
            self._locking.discard(number)
        elif request != pod_sync.REFRESH:
            self._locking.add(number)
        _send_to_host(b"Q" + number.to_bytes(8, "big") + request)

    def answer(self, data: bytes) -> None:
        number = int.from_bytes(data[:8], "big")
        with contextlib.suppress(OSError):
            self._open[number].send(data[8:] or pod_sync.DONE)
        self._supervisor.on(self._open[number].fileno(), lambda: self._read(number))


class _Supervisor:
    def __init__(self, interpreter: int, pipes: Pipes, frames: int) -> None:
        self._interpreter: int | None = interpreter
        self._pipes, self._frames = pipes, frames
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._unread, self._unrelayed, self._relayed = b"", bytearray(), 0
        self._sending: Iterator[None] | None = None
        self._pieces_ahead = 0
        self._woken, waker = os.pipe()
        for descriptor in (*pipes.outputs, frames, waker):
            os.set_blocking(descriptor, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        # These handlers only wake the loop. One that sent a packet could cut into another packet.
        for kind in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):
            signal.signal(kind, lambda *_: None)
        mirror = self._mirror = Mirror(_send_to_host, most_bytes=int(sys.argv[1]))
        self._message_handlers: dict[bytes, Callable[[bytes], object]] = {
            b"F": self._take_frames,
            b"I": self._interrupt,
            b"H": self._answer_heartbeat,
            b"K": lambda _: self._signal(signal.SIGKILL),
            b"C": self._begin_sending,
            b"P": self._on_piece_received,
            b"E": mirror.receive_entry,
            b"D": mirror.receive_piece,
            b"Z": lambda _: mirror.finish_file(),
            b"A": lambda _: mirror.abandon_file(),
            b"R": _Requests(self).answer,
        }
        self.on(0, self._read_messages)
        self.on(self._woken, self._on_signals)
        self.on(pipes.run_ends, self._on_run_ends)
        for descriptor in pipes.outputs:
            self.on(descriptor, lambda: drain(pipes.outputs))

    def on(
        self, descriptor: int, handler: Callable[[], object], event: int = select.POLLIN
    ) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, event)

    def ignore(self, descriptor: int) -> None:
        if self._handlers.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def run(self) -> None:
        self._reap()
        while True:
            for descriptor, _ in self._poll.poll(0 if self._can_send() else None):
                if handler := self._handlers.get(descriptor):
                    handler()
            if self._sending and self._can_send():
                try:
                    next(self._sending)
                    self._pieces_ahead += 1
                except StopIteration:
                    self._sending = None
                    _send_to_host(b"C")

    def _can_send(self) -> bool:
        return bool(self._sending) and self._pieces_ahead < _MOST_PIECES_AHEAD

    def _on_piece_received(self, _: bytes) -> None:
        self._pieces_ahead -= 1

    def _read_messages(self) -> None:
        data, start = self._unread + (os.read(0, _CHUNK) or os._exit(0)), 0
        while (end := start + 5 + int.from_bytes(data[start + 1 : start + 5], "big")) <= len(data):
            self._message_handlers[data[start : start + 1]](data[start + 5 : end])
            start = end
        self._unread = data[start:]

    def _take_frames(self, data: bytes) -> None:
        self._unrelayed += data
        self._relay_frames()

    def _relay_frames(self) -> None:
        """Passes buffered frames to the interpreter without blocking, so interrupts get through.

        The buffer is bounded, because the host sends only so much before we acknowledge it.
        """
        try:
            count = os.write(self._frames, self._unrelayed)
        except BlockingIOError:
            count = 0
        except OSError:
            count = len(self._unrelayed)
        del self._unrelayed[:count]
        if self._unrelayed:
            self.on(self._frames, self._relay_frames, select.POLLOUT)
        else:
            self.ignore(self._frames)
        self._relayed += count
        if self._relayed >= _CHUNK:
            _send_to_host(b"T" + self._relayed.to_bytes(4, "big"))
            self._relayed = 0

    def _signal(self, kind: int) -> None:
        if self._interpreter:
            os.kill(self._interpreter, kind)

    def _interrupt(self, _: bytes) -> None:
        self._signal(signal.SIGINT)
        emit(INTERRUPTED, b"")

    def _answer_heartbeat(self, _: bytes) -> None:
        signal.alarm(_LONGEST_SILENCE)
        _send_to_host(b"H")

    def _begin_sending(self, _: bytes) -> None:
        self._sending = self._mirror.send_changes()

    def _on_run_ends(self) -> None:
        ended_runs = os.read(self._pipes.run_ends, 4096).split()
        drain(self._pipes.outputs)
        for number in ended_runs:
            emit(DRAINED, number[:20])

    def _on_signals(self) -> None:
        if signal.SIGTERM in os.read(self._woken, 4096) and self._interpreter:
            # Kubernetes is stopping the pod. The host has to ask Kubernetes for the reason.
            self._signal(signal.SIGKILL)
            self._interpreter = None
            drain(self._pipes.outputs)
            _send_to_host(b"S")
        self._reap()

    def _reap(self) -> None:
        """Reports the interpreter's exit. PID 1 stays, so the host can fetch the last changes."""
        with contextlib.suppress(ChildProcessError):
            if (code := reap(self._interpreter or 0)) is not None:
                self._interpreter = None
                drain(self._pipes.outputs)
                is_for_memory = code == 128 + signal.SIGKILL and has_killed_for_memory()
                emit(EXITED, b"memory" if is_for_memory else b"%d" % code)


def main() -> None:
    network.shut_off()
    time.tzset()
    # Kubernetes always sets these variables. The pod's spec can only make them empty.
    for name in [name for name in os.environ if name.startswith("KUBERNETES_")]:
        del os.environ[name]
    pod_sync.are_in_use = True
    pipes, (frames_in, frames) = Pipes(), os.pipe()
    if interpreter := os.fork():
        os.close(frames_in)
        # Code can write to `/ipc` in a pod, so this trusted process must import nothing more.
        sys.meta_path.clear()
        try:
            _Supervisor(interpreter, pipes, frames).run()
        except BrokenPipeError:
            os._exit(0)
    for kind in (signal.SIGALRM, signal.SIGTERM):
        signal.signal(kind, signal.SIG_DFL)
    os.dup2(frames_in, 0)
    os.close(frames_in)
    os.close(frames)
    # Import `asyncio` ahead of need, since most pods start as spares, which nobody is waiting for.
    importlib.import_module("asyncio")
    serve = pipes.become_interpreter()
    syscalls.become_dumpable()
    serve()
