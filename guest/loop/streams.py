"""Restores stdin, stdout and stderr after each run, whatever the run did to them."""

import contextlib
import io
import os
import sys
from typing import TextIO


def _open(descriptor: int) -> TextIO:
    if descriptor == 0:
        return open(descriptor, encoding="utf-8", closefd=False)
    # Unbuffered, so that output survives a crash and stays in order with that of subprocesses.
    raw = io.FileIO(descriptor, "w", closefd=False)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)


class Streams:
    def __init__(self) -> None:
        self._originals = (os.open(os.devnull, os.O_RDONLY), os.dup(1), os.dup(2))
        self._files = [_open(descriptor) for descriptor in range(3)]
        self.restore()

    def restore(self) -> None:
        """Flushes, then undoes whatever the last run closed or redirected."""
        for file in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                file.flush()
        for descriptor, original in enumerate(self._originals):
            os.dup2(original, descriptor)
            try:
                self._files[descriptor].fileno()
            except ValueError:
                self._files[descriptor] = _open(descriptor)
        sys.stdin, sys.stdout, sys.stderr = self._files
