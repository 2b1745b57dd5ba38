"""In a pod, `/projects` and `/packages` are copies. This asks PID 1 to sync or lock them."""

from ..lazy_imports import socket

ADDRESS = "\0mcp-bridge-copies"
REFRESH, UNLOCK = b"r", b"u"
LOCKS = {"/projects": b"p", "/projects/memory": b"m"}
DONE = b"."

are_in_use = False


class Request:
    """A connection to PID 1. Each lock has its own, so that it is released if its holder dies."""

    def __init__(self) -> None:
        self._connection = socket.socket(socket.AF_UNIX)
        self._connection.settimeout(None)
        self._connection.connect(ADDRESS)

    def ask(self, request: bytes) -> None:
        self._connection.sendall(request)
        if (answer := self._connection.recv(4096)) != DONE:
            raise OSError(answer.decode(errors="replace") or "/projects is out of reach")

    def close(self) -> None:
        # Shut down first, since a child that was forked meanwhile would keep the socket open.
        self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()


def refresh() -> None:
    if are_in_use:
        request = Request()
        try:
            request.ask(REFRESH)
        finally:
            request.close()
