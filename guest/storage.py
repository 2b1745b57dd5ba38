"""Writing to `/projects`, which other sessions and other bridges write too."""

import contextlib
import fcntl
import os
import threading


def _sync(directory: str) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class DirectoryLock:
    """Excludes other threads and processes. A thread may take it again; a kill releases it."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._holder = threading.local()

    def __enter__(self) -> None:
        if not getattr(self._holder, "depth", 0):
            os.makedirs(self._directory, exist_ok=True)
            descriptor = os.open(self._directory, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            except BaseException:
                os.close(descriptor)
                raise
            self._holder.descriptor, self._holder.depth = descriptor, 0
        self._holder.depth += 1

    def __exit__(self, *_: object) -> None:
        self._holder.depth -= 1
        if not self._holder.depth:
            # Closing alone would leave it with any child that was forked meanwhile.
            fcntl.flock(self._holder.descriptor, fcntl.LOCK_UN)
            os.close(self._holder.descriptor)

    def remove(self, path: str) -> None:
        os.remove(path)
        _sync(self._directory)


def write_atomically(path: str, content: bytes) -> None:
    """Needs the directory's lock. One name for every draft means that kills leave no litter."""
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
