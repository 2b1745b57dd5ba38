"""The entry point of a builtin sandbox with folders: forks the interpreter and is its broker.

In a container, PID 1 is the broker instead.
"""

import os
import select
import signal
import socket

from ..system import syscalls
from ..system.container_pid1 import reap
from .broker import Broker
from .intents import Intents


def main() -> None:
    # The host first sends a pipe, on which the broker reports the paths that code changes. With
    # undo, it also sends the socket on which the broker announces each change.
    with socket.socket(fileno=os.dup(0)) as channel:
        to_the_host = socket.recv_fds(channel, 1, 2)[1]
    journal, host = to_the_host[0], to_the_host[-1]
    intents = Intents(lambda message: os.write(host, message), lambda: os.read(host, 1))
    broker = Broker(lambda change: os.write(journal, change), intents)
    syscalls.adopt_orphans()
    if not (interpreter := os.fork()):
        for descriptor in to_the_host:
            os.close(descriptor)
        from ..main import serve

        broker.confine_child()
        return serve()
    woken, waker = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    poll = select.poll()
    poll.register(woken, select.POLLIN)
    if broker.take_over(interpreter):
        poll.register(broker.listener, select.POLLIN)
    while (code := reap(interpreter)) is None:
        ready = dict(poll.poll())
        if ready.get(broker.listener, 0) & select.POLLIN:
            broker.answer_one()
        if woken in ready:
            os.read(woken, 4096)
    os._exit(code)
