"""Locks and atomic writes for `/projects`, which other sessions and bridges write too."""

import contextlib
import fcntl
import os
import threading
from collections import Counter

from ..interrupts import interrupts
from . import pod_sync


def _sync(directory: str) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _Held(threading.local):
    """The locks of one thread: for each directory, its descriptor and how often it was taken."""

    def __init__(self) -> None:
        self.descriptors: dict[str, int] = {}
        self.depths: Counter[str] = Counter()
        # In a pod, the connections that hold the same locks on the host's folders.
        self.requests: dict[str, pod_sync.Request] = {}

    def release(self, directory: str) -> None:
        with interrupts:
            del self.depths[directory]
            if request := self.requests.pop(directory, None):
                request.close()
            if (descriptor := self.descriptors.pop(directory, None)) is not None:
                # Unlock first, since a child that was forked meanwhile would keep the lock.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)


_held = _Held()


def release_locks() -> None:
    """Releases this thread's locks after an interrupt.

    An interrupt that arrives just as a `with` block begins or ends would otherwise leave one held.
    """
    for directory in list(_held.descriptors):
        _held.release(directory)


def refresh_before_read() -> None:
    """In a pod, fetches what other sessions have written, unless a held lock already has."""
    if not _held.requests:
        pod_sync.refresh()


class DirectoryLock:
    """A reentrant lock that excludes other threads and processes, and is released by a kill."""

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def __enter__(self) -> None:
        if not _held.depths[self._directory]:
            # Clean up first, since an interrupt may have left the lock half taken.
            _held.release(self._directory)
            os.makedirs(self._directory, exist_ok=True)
            try:
                descriptor = os.open(self._directory, os.O_RDONLY)
                _held.descriptors[self._directory] = descriptor
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                if pod_sync.are_in_use:
                    request = _held.requests[self._directory] = pod_sync.Request()
                    request.ask(pod_sync.LOCKS[self._directory])
            except BaseException:
                _held.release(self._directory)
                raise
        _held.depths[self._directory] += 1

    def __exit__(self, *_: object) -> None:
        _held.depths[self._directory] -= 1
        if not _held.depths[self._directory]:
            try:
                if request := _held.requests.get(self._directory):
                    request.ask(pod_sync.UNLOCK)
            finally:
                _held.release(self._directory)

    def remove(self, path: str) -> None:
        os.remove(path)
        _sync(self._directory)


def follow_links(path: str) -> str:
    """Returns the real path of `path`, and raises if it is outside `/projects`.

    Such a file is out of reach, but not missing, so its link must be neither ignored nor replaced.
    """
    target = os.path.realpath(path)
    if not target.startswith("/projects/"):
        raise OSError(
            f"{path} leads by a link out of /projects, which the sandbox cannot follow: "
            "the user can put the file itself in the link's place"
        )
    return target


def write_atomically(path: str, content: bytes) -> None:
    """Replaces a file atomically. The caller must hold the directory's lock.

    The temporary file always has the same name, so that killed writers leave at most one behind.
    """
    if os.path.islink(path):
        path = follow_links(path)
    directory = os.path.dirname(path)
    draft = f"{directory}/.draft"
    with contextlib.suppress(FileNotFoundError):
        os.remove(draft)
    with open(draft, "xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)
    _sync(directory)
