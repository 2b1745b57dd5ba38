"""Announces changes in folders with undo to the host, which first keeps the old version.

`src/sandbox/intents.rs` is the other end, and describes the messages.
"""

import errno
import os
from collections.abc import Callable
from typing import TypeVar

from . import grants

_Result = TypeVar("_Result")
_ALLOWED = b"+"
_REFUSALS = {b"M": errno.ENOENT, b"E": errno.EEXIST, b"L": errno.EDQUOT, b"F": errno.ENOSPC}


def is_recorded(path: str) -> bool:
    holder = grants.granted_folder_of(path)
    return bool(holder and holder["path"] in grants.mounts["recorded"])


class Intents:
    def __init__(self, send: Callable[[bytes], object], receive: Callable[[], bytes]) -> None:
        self._send, self._receive = send, receive

    def make(self, verb: bytes, paths: tuple[str, ...], change: Callable[[], _Result]) -> _Result:
        """Calls `change` once the host has made it reversible, and raises if it could not."""
        if not any(map(is_recorded, paths)):
            return change()
        # Each granted folder is a mount of its own, so the kernel would say the same.
        if grants.granted_folder_of(paths[0]) is not grants.granted_folder_of(paths[-1]):
            raise OSError(errno.EXDEV, "the paths are in different folders")
        self._send(b"\0".join([verb, *map(os.fsencode, paths)]))
        if (answer := self._receive()) != _ALLOWED:
            raise OSError(_REFUSALS.get(answer, errno.EIO), "it could not be undone")
        outcome = b"failed"
        try:
            result = change()
            outcome = b"made"
        finally:
            self._send(outcome)
        return result
