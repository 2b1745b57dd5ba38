"""The least that an open through a broker can cost, as a floor for `files.py`.

This broker reads no path and checks nothing. It only hands over the descriptor of one fixed file.
"""

import ctypes
import fcntl
import os
import select
import socket
import struct
import sys
import tempfile

from harness import ROOT, median_seconds, show

sys.path.insert(0, str(ROOT))
from guest.system import seccomp

OPENS, REPEATS = 2000, 31
RECEIVE, ADD_DESCRIPTOR, SET_FLAGS = 0xC0502100, 0x40182103, 0x40082104
NEW_LISTENER, ADD_AND_SEND, WAKE_ON_THIS_CORE, SET_NO_NEW_PRIVILEGES = 1 << 3, 2, 1, 38


def read_many(path: str) -> None:
    for _ in range(OPENS):
        with open(path, "rb") as file:
            file.read()


def measure(path: str, to_the_broker: socket.socket) -> None:
    host = median_seconds(lambda: read_many(path), REPEATS)
    ctypes.CDLL(None).prctl(SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    listener = seccomp.install({"openat": seccomp.ASK_BROKER}, NEW_LISTENER)
    socket.send_fds(to_the_broker, [b"."], [listener])
    floor = median_seconds(lambda: read_many(path), REPEATS)
    print(f"{OPENS} opens: {show(floor)}, host {show(host)}, ratio {floor / host:.2f}", flush=True)


def answer(listener: int, descriptor: int) -> None:
    fcntl.ioctl(listener, SET_FLAGS, WAKE_ON_THIS_CORE)
    (poll := select.poll()).register(listener, select.POLLIN)
    while poll.poll()[0][1] & select.POLLIN:
        fcntl.ioctl(listener, RECEIVE, notice := bytearray(80))
        os.lseek(descriptor, 0, os.SEEK_SET)
        request = notice[:8] + struct.pack("IIII", ADD_AND_SEND, descriptor, 0, 0)
        fcntl.ioctl(listener, ADD_DESCRIPTOR, request)


def main() -> None:
    parent_end, child_end = socket.socketpair()
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(bytes(4096))
        if not os.fork():
            measure(file.name, child_end)
            os._exit(0)
        child_end.close()
        answer(socket.recv_fds(parent_end, 1, 1)[1][0], file.fileno())


if __name__ == "__main__":
    main()
