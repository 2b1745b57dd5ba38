"""The connection to the host, with one line for each frame: `TAG ID JSON`.

Event loops, threads and the idle interpreter all share it, and it has no reader thread. Whichever
of them is waiting reads the frames and passes each to its recipient, which saves a thread switch on
every call.
"""

import contextlib
import itertools
import json
import os
import select
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from .encoding import encode
from .errors import MCPError, PolicyError, RecordedError, RunEndedError
from .interrupts import interrupts
from .lazy_imports import asyncio
from .protocol import GuestTag, HostTag, Query

Frame = tuple[HostTag, int, bytes]

_READ_SIZE = 1 << 16
EXIT_CHANNEL_LOST = 250
_DECODER = json.JSONDecoder()
_ERRORS = {
    b"error": MCPError,
    b"refused": PolicyError,
    b"recorded": RecordedError,
    b"ended": RunEndedError,
}


class _Inbox:
    """Frames for one blocked thread, with a pipe by which other threads wake it."""

    def __init__(self, channel_reader: int) -> None:
        self.frames: deque[Frame] = deque()
        self._wake_reader, self._wake_writer = os.pipe()
        self._owner = threading.get_ident()
        self._poll = select.poll()
        self._poll.register(channel_reader, select.POLLIN)
        self._poll.register(self._wake_reader, select.POLLIN)

    def sleep(self) -> None:
        """Blocks until another thread puts a frame here, or the channel has data to read."""
        for descriptor, _ in self._poll.poll():
            if descriptor == self._wake_reader:
                os.read(descriptor, _READ_SIZE)

    def put(self, frame: Frame) -> None:
        self.frames.append(frame)
        if threading.get_ident() != self._owner:
            os.write(self._wake_writer, b"!")

    def __del__(self) -> None:
        with contextlib.suppress(OSError, AttributeError):
            os.close(self._wake_reader)
            os.close(self._wake_writer)


class _Channel:
    def open(self, reader: int, writer: int) -> None:
        self._reader, self._writer = reader, writer
        os.set_blocking(reader, False)
        os.set_blocking(writer, False)
        self._read_lock, self._write_lock = threading.Lock(), threading.Lock()
        self._partial_line: list[bytes] = []
        self._ids = itertools.count(1)
        self._waiters: dict[int, Callable[[Frame], object]] = {}
        self._commands = _Inbox(reader)
        self._watching_loops: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()
        self._process = os.getpid()
        # `SessionLoop` replaces this hook with its `_wait_if_idle`. The default does not wait.
        self.wait_if_idle: Callable[[], list[int]] = list

    def in_forked_child(self) -> bool:
        return os.getpid() != self._process

    def next_command(self) -> Frame:
        return self._wait(self._commands)

    def request_sync(self, tag: GuestTag, payload: bytes) -> bytes:
        inbox, request_id = _Inbox(self._reader), self._new_id()
        try:
            self._waiters[request_id] = inbox.put
            self.send(tag, request_id, payload)
            return _unwrap(self._wait(inbox))
        finally:
            self._abandon(request_id)

    async def request(self, tag: GuestTag, payload: bytes) -> bytes:
        loop, request_id = asyncio.get_running_loop(), self._new_id()
        if loop not in self._watching_loops:
            with interrupts:
                self._watching_loops.add(loop)
                loop.add_reader(self._reader, self._read_frames)
        future: asyncio.Future[Frame] = loop.create_future()
        thread = threading.get_ident()

        def deliver(frame: Frame) -> None:
            if future.done() or loop.is_closed():
                return
            if threading.get_ident() == thread:
                future.set_result(frame)
            else:
                with contextlib.suppress(RuntimeError):
                    loop.call_soon_threadsafe(deliver, frame)

        try:
            self._waiters[request_id] = deliver
            self.send(tag, request_id, payload)
            if not future.done() and self.wait_if_idle() == [self._reader]:
                self._read_frames()
            return _unwrap(await future)
        finally:
            self._abandon(request_id)

    def end_run(self, number: int, report: bytes) -> None:
        """Sends the run's report, and fails its pending requests, which will get no answer."""
        with interrupts, self._write_lock:
            # List the waiters before writing the report. Once the host has the report, it answers
            # newer requests itself.
            unanswered = list(self._waiters)
            self._write(b"done", number, report)
        for request_id in unanswered:
            if deliver := self._waiters.pop(request_id, None):
                deliver((b"ended", request_id, encode("the run that made this request has ended")))

    def send(self, tag: GuestTag, frame_id: int, payload: bytes) -> None:
        with interrupts, self._write_lock:
            self._write(tag, frame_id, payload)

    def _write(self, tag: GuestTag, frame_id: int, payload: bytes) -> None:
        # The leading newline ends any stray bytes that user code wrote to the descriptor.
        unsent = memoryview(b"\n%s %d %s\n" % (tag, frame_id, payload))
        while unsent:
            try:
                unsent = unsent[os.write(self._writer, unsent) :]
            except BlockingIOError:
                # The host may be blocked on writing to us, so read while we wait, to avoid a
                # deadlock.
                self._wait_for_room_or_frames()
                self._read_frames()
            except OSError:
                os._exit(EXIT_CHANNEL_LOST)

    def _new_id(self) -> int:
        if self.in_forked_child():
            raise MCPError("tools cannot be called from a child process: use threads or asyncio")
        return next(self._ids)

    def _abandon(self, request_id: int) -> None:
        if self._waiters.pop(request_id, None):
            self.send(b"cancel", request_id, b"null")

    def _wait(self, inbox: _Inbox) -> Frame:
        while not inbox.frames:
            inbox.sleep()
            self._read_frames()
        return inbox.frames.popleft()

    def _wait_for_room_or_frames(self) -> None:
        poll = select.poll()
        poll.register(self._reader, select.POLLIN)
        poll.register(self._writer, select.POLLOUT)
        poll.poll()

    def _read_frames(self) -> None:
        with interrupts, self._read_lock:
            try:
                data = os.read(self._reader, _READ_SIZE)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if not data:
                os._exit(EXIT_CHANNEL_LOST)
            *lines, rest = data.split(b"\n")
            if lines and self._partial_line:
                lines[0] = b"".join([*self._partial_line, lines[0]])
                self._partial_line.clear()
            if rest:
                self._partial_line.append(rest)
            for line in lines:
                tag, frame_id, payload = line.split(b" ", 2)
                frame: Frame = (tag, int(frame_id), payload)  # type: ignore[assignment]  # trusted
                if tag in (b"run", b"share", b"preload", b"compile"):
                    self._commands.put(frame)
                elif deliver := self._waiters.pop(frame[1], None):
                    deliver(frame)


def decode(payload: bytes) -> Any:
    # `raw_decode` skips the search for white space around the value, which the host never sends and
    # which takes as long as the parsing.
    return _DECODER.raw_decode(payload.decode("utf-8", "replace"))[0]


def _unwrap(frame: Frame) -> bytes:
    tag, _, payload = frame
    if tag == b"ok":
        return payload
    raise _ERRORS[tag](decode(payload))


channel = _Channel()


async def query_async(operation: Query, **arguments: object) -> Any:
    return decode(await channel.request(b"query", encode({operation: arguments})))


def query_sync(operation: Query, **arguments: object) -> Any:
    return decode(channel.request_sync(b"query", encode({operation: arguments})))
