"""PID 1 of a container, whose only links to the host are stdin, stdout and stderr.

The interpreter uses stdin and stdout for its frames. This process reads what the interpreter
prints, even while it hangs or after it crashes, and sends that on stderr as packets: a kind, a
length, and the data.
"""

import contextlib
import os
import select
import signal
import sys

# Defined here because importing `typing` for it would delay every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..folders.broker import Broker
    from .shared_stdin import SharedStdin

_STDOUT, _STDERR, DRAINED, EXITED, INTERRUPTED, _CHANGED, _INTENT = 1, 2, 3, 4, 5, 6, 8
_SHUT_OUT_BY = 9
_CHUNK = 1 << 16
# A pipe holds at most 1 MiB, so this many reads get all that was written before they began, and
# still end if the code keeps writing.
_CHUNKS_IN_A_PIPE = 16


def emit(kind: int, data: bytes) -> None:
    packet = memoryview(bytes([kind]) + len(data).to_bytes(4, "big") + data)
    while packet:
        packet = packet[os.write(2, packet) :]


def drain(outputs: dict[int, int]) -> None:
    for descriptor, kind in outputs.items():
        with contextlib.suppress(BlockingIOError):
            for _ in range(_CHUNKS_IN_A_PIPE):
                emit(kind, os.read(descriptor, _CHUNK))


def reap(interpreter: int) -> int | None:
    """Collects every dead child, and returns the interpreter's exit code if it is among them."""
    while (child := os.waitpid(-1, os.WNOHANG))[0]:
        if child[0] == interpreter:
            code = os.waitstatus_to_exitcode(child[1])
            return code if code >= 0 else 128 - code
    return None


class Pipes:
    """The pipes from the interpreter to PID 1: stdout, stderr, and the numbers of ended runs.

    PID 1 keeps the write ends open too, so that reading never reports the end of the file.
    """

    def __init__(self) -> None:
        self._stdout, self._stderr, (self.run_ends, self._run_ends) = (os.pipe() for _ in range(3))
        self.outputs = {self._stdout[0]: _STDOUT, self._stderr[0]: _STDERR}

    def become_interpreter(self) -> "Callable[[], None]":
        """In the forked child, redirects output to the pipes, and returns the serving function."""
        frames_out = os.dup(1)
        os.dup2(self._stdout[1], 1)
        os.dup2(self._stderr[1], 2)
        for descriptor in (*self._stdout, *self._stderr, self.run_ends):
            os.close(descriptor)
        from ..main import serve

        return lambda: serve(frames_out, lambda number: os.write(self._run_ends, b"%d\n" % number))


def _supervise(
    interpreter: int, pipes: Pipes, broker: "Broker | None", stdin: "SharedStdin | None"
) -> None:
    outputs, run_ends = pipes.outputs, pipes.run_ends
    woken, waker = os.pipe()
    for descriptor in (*outputs, waker):
        os.set_blocking(descriptor, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    # These handlers only wake the loop. One that sent a packet could cut into another packet.
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    poll = select.poll()
    for descriptor in (*outputs, run_ends, woken):
        poll.register(descriptor, select.POLLIN)
    # Unless stdin is shared, PID 1 polls it just to learn that the bridge is gone.
    poll.register(0, getattr(select, "POLLRDHUP", 0))
    if stdin:
        stdin.relay(poll, 0)
    if broker and broker.take_over(interpreter):
        poll.register(broker.listener, select.POLLIN)
    while (code := reap(interpreter)) is None:
        ready = dict(poll.poll())
        if 0 in ready and not (stdin and ready[0] & select.POLLIN):
            return
        if stdin and (0 in ready or stdin.pipe in ready) and not stdin.relay(poll, ready.pop(0, 0)):
            return
        if broker and ready.pop(broker.listener, 0) & select.POLLIN:
            broker.answer_one()
            if stdin:
                stdin.relay(poll, 0)
        if not ready:
            continue
        if woken in ready and signal.SIGINT in os.read(woken, _CHUNK):
            os.kill(interpreter, signal.SIGINT)
            emit(INTERRUPTED, b"")
        ended_runs = os.read(run_ends, _CHUNK).split() if run_ends in ready else []
        drain(outputs)
        for number in ended_runs:
            emit(DRAINED, number)
    drain(outputs)
    from .cgroups import has_killed_for_memory

    was_killed = code == 128 + signal.SIGKILL
    emit(EXITED, b"memory" if was_killed and has_killed_for_memory() else b"%d" % code)


def _make_broker() -> "tuple[Broker, SharedStdin | None]":
    from ..folders import grants
    from ..folders.broker import Broker
    from ..folders.intents import Intents
    from .shared_stdin import SharedStdin

    stdin = SharedStdin() if grants.mounts["recorded"] else None
    intents = Intents(lambda message: emit(_INTENT, message), stdin.next_answer if stdin else bytes)
    return Broker(lambda change: emit(_CHANGED, change), intents), stdin


def main() -> None:
    if sys.hexversion < 0x030A0000:
        sys.exit("the image's Python is older than 3.10")
    # The engine may show the host's files under another owner. That is read from `/ipc`, since code
    # in another session can change `/projects`.
    owner = b"%d:%d" % ((found := os.stat("/ipc")).st_uid, found.st_gid)
    emit(_SHUT_OUT_BY, b"" if os.access("/projects", os.R_OK | os.X_OK) else owner)
    if "--share-with-group" in sys.argv:
        os.umask(0o007)
    pipes = Pipes()
    broker, stdin = _make_broker() if "--folders" in sys.argv else (None, None)
    if interpreter := os.fork():
        _supervise(interpreter, pipes, broker, stdin)
        os._exit(0)
    if stdin:
        stdin.become_interpreter()
    serve = pipes.become_interpreter()
    if broker:
        broker.confine_child()
    serve()
