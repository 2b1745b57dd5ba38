"""Splits a container's stdin, when it carries the broker's answers as well as the frames.

An answer is a zero byte and one more, at any point of the stream. No frame holds a zero byte.
"""

import contextlib
import os
import select

_CHUNK = 1 << 16


class SharedStdin:
    """Create it before the fork. PID 1 then reads stdin and passes the frames on by a pipe."""

    def __init__(self) -> None:
        self._interpreters_end, self.pipe = os.pipe()
        os.set_blocking(self.pipe, False)
        self._frames, self._answers = bytearray(), bytearray()
        self._is_answer_next = False

    def become_interpreter(self) -> None:
        os.dup2(self._interpreters_end, 0)
        os.close(self._interpreters_end)
        os.close(self.pipe)

    def _read(self) -> bool:
        """Reads once from stdin, and returns whether the host is still there."""
        data = os.read(0, _CHUNK)
        for position, piece in enumerate(data.split(b"\0")):
            self._is_answer_next |= position > 0
            if self._is_answer_next and piece:
                self._answers += piece[:1]
                self._is_answer_next, piece = False, piece[1:]
            self._frames += piece
        return bool(data)

    def next_answer(self) -> bytes:
        while not self._answers:
            if not self._read():
                os._exit(0)
        return bytes([self._answers.pop(0)])

    def relay(self, poll: "select.poll", events_of_stdin: int) -> bool:
        """Passes on what it can, and sets `poll` to wait for what it needs to go on.

        Returns whether the host is still there.
        """
        if events_of_stdin and not self._read():
            return False
        with contextlib.suppress(BlockingIOError):
            while self._frames:
                del self._frames[: os.write(self.pipe, self._frames[:_CHUNK])]
        # While the interpreter is not reading, neither is PID 1, so that the host holds the rest.
        poll.register(0, select.POLLRDHUP | (0 if self._frames else select.POLLIN))
        poll.register(self.pipe, select.POLLOUT if self._frames else 0)
        return True
