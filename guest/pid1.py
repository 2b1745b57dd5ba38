"""PID 1 of a container, which has only stdin, stdout and stderr to work with.

The interpreter keeps stdin and stdout for its frames. This process drains what it prints, even
while it hangs or after it crashes, and sends that on stderr as packets: a kind, a length, the data.
"""

import contextlib
import os
import select
import signal
import sys

# Not `typing`'s, whose import would delay every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from .broker import Broker

_STDOUT, _STDERR, _DRAINED, _EXITED, _INTERRUPTED, _CHANGED = 1, 2, 3, 4, 5, 6
_CHUNK = 1 << 16
# A pipe holds at most 1 MiB, so this much covers all that was written before, even if more comes.
_CHUNKS_IN_A_PIPE = 16


def _emit(kind: int, data: bytes) -> None:
    packet = memoryview(bytes([kind]) + len(data).to_bytes(4, "big") + data)
    while packet:
        packet = packet[os.write(2, packet) :]


def _drain(outputs: dict[int, int]) -> None:
    for descriptor, kind in outputs.items():
        with contextlib.suppress(BlockingIOError):
            for _ in range(_CHUNKS_IN_A_PIPE):
                _emit(kind, os.read(descriptor, _CHUNK))


def reap(interpreter: int) -> int | None:
    """Collects every dead child, and returns the interpreter's exit code if it is among them."""
    while (child := os.waitpid(-1, os.WNOHANG))[0]:
        if child[0] == interpreter:
            code = os.waitstatus_to_exitcode(child[1])
            return code if code >= 0 else 128 - code
    return None


def _supervise(
    interpreter: int, outputs: dict[int, int], run_ends: int, broker: "Broker | None"
) -> None:
    woken, waker = os.pipe()
    for descriptor in (*outputs, waker):
        os.set_blocking(descriptor, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    # These only wake the loop: a handler that sent a packet could tear another.
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    poll = select.poll()
    for descriptor in (*outputs, run_ends, woken):
        poll.register(descriptor, select.POLLIN)
    # Stdin is the interpreter's to read; here it only tells that the bridge is gone.
    poll.register(0, getattr(select, "POLLRDHUP", 0))
    if broker and broker.take_over(interpreter):
        poll.register(broker.listener, select.POLLIN)
    while (code := reap(interpreter)) is None:
        ready = dict(poll.poll())
        if 0 in ready:
            return
        if broker and ready.pop(broker.listener, 0) & select.POLLIN:
            broker.answer_one()
            if not ready:
                continue
        if woken in ready and signal.SIGINT in os.read(woken, _CHUNK):
            os.kill(interpreter, signal.SIGINT)
            _emit(_INTERRUPTED, b"")
        ended_runs = os.read(run_ends, _CHUNK).split() if run_ends in ready else []
        _drain(outputs)
        for number in ended_runs:
            _emit(_DRAINED, number)
    _drain(outputs)
    from .cgroups import has_killed_for_memory

    was_killed = code == 128 + signal.SIGKILL
    _emit(_EXITED, b"memory" if was_killed and has_killed_for_memory() else b"%d" % code)


def main() -> None:
    if sys.hexversion < 0x030A0000:
        sys.exit("the image's Python is older than 3.10")
    if "--share-with-group" in sys.argv:
        os.umask(0o007)
    stdout, stderr, run_ends = os.pipe(), os.pipe(), os.pipe()
    broker = None
    if "--folders" in sys.argv:
        from .broker import Broker

        broker = Broker(lambda change: _emit(_CHANGED, change))
    if interpreter := os.fork():
        # The write ends stay open here, so that the pipes never read as closed.
        _supervise(interpreter, {stdout[0]: _STDOUT, stderr[0]: _STDERR}, run_ends[0], broker)
        os._exit(0)
    frames_out = os.dup(1)
    os.dup2(stdout[1], 1)
    os.dup2(stderr[1], 2)
    for descriptor in (*stdout, *stderr, run_ends[0]):
        os.close(descriptor)
    from .main import serve

    if broker:
        broker.confine_child()
    serve(frames_out, lambda number: os.write(run_ends[1], b"%d\n" % number))
