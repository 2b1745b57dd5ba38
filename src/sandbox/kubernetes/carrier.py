"""The command of the `exec`. It hands its streams to PID 1, and stays so that they stay open."""

import ctypes
import signal
import socket
import sys
import time

# Not dumpable, since it has no filter: code that took it over would have sockets.
if ctypes.CDLL(None).prctl(4, *map(ctypes.c_ulong, (0, 0, 0, 0))):
    sys.exit("the sandbox cannot protect its connection")
with socket.socket(socket.AF_UNIX) as connection:
    while connection.connect_ex("\0mcp-bridge-arrival"):
        time.sleep(0.02)
    socket.send_fds(connection, [b"."], [0, 1, 2])
    connection.recv(1)
signal.pause()
