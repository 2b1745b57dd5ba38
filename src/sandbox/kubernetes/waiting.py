"""A pod's command. It waits for the streams of one `exec`, on which the guest then arrives."""

import ctypes
import importlib
import json
import os
import signal
import socket
import sys


def read(size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or os._exit(0)
    return data


if sys.hexversion < 0x030A0000:
    sys.exit("the image's Python is older than 3.10")
# Not dumpable, so that code of the same user can reach neither its memory nor the pod's log.
if ctypes.CDLL(None).prctl(4, *map(ctypes.c_ulong, (0, 0, 0, 0))) or os.getpid() != 1:
    sys.exit("the sandbox cannot protect its PID 1")
for ending in (signal.SIGALRM, signal.SIGTERM):
    signal.signal(ending, lambda *_: os._exit(0))
signal.alarm(120)
with socket.socket(socket.AF_UNIX) as listener:
    listener.bind("\0mcp-bridge-arrival")
    listener.listen()
    carrier = listener.accept()[0]
for number, stream in enumerate(socket.recv_fds(carrier, 1, 3)[1]):
    os.dup2(stream, number)
    os.close(stream)
carrier.close()
for name, content in json.loads(read(int.from_bytes(read(4), "big"))).items():
    os.makedirs(os.path.dirname("/ipc/" + name), exist_ok=True)
    with open("/ipc/" + name, "wb") as file:
        file.write(content.encode("latin-1"))
importlib.invalidate_caches()
importlib.import_module("guest.pod.pid1").main()
