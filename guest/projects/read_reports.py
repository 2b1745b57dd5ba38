"""Tells the host's guard when code reads from `/projects`, or runs code that is stored there.

Code could avoid these reports, but only a hijacked model would write such code, and the host has
labelled that model's runs already.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from ..channel import query_sync
from ..errors import MCPError

_ROOT = "/projects"
_WITH_A_PATH = frozenset(["open", "os.chdir", "os.listdir", "os.scandir", "sqlite3.connect"])
_WITH_A_COMMAND = frozenset(["os.posix_spawn", "os.system", "subprocess.Popen"])
_WATCHED = _WITH_A_PATH | _WITH_A_COMMAND | {"exec"}


def _is_inside(path: object) -> bool:
    if not isinstance(path, (str, bytes, os.PathLike)):
        return False
    try:
        return (os.path.abspath(os.fsdecode(path)) + "/").startswith(_ROOT + "/")
    except OSError:
        return False


def _is_read(event: str, arguments: tuple[Any, ...]) -> bool:
    if event in _WITH_A_COMMAND:
        return _ROOT in repr(arguments)
    path = "." if arguments[0] is None else arguments[0]
    if not _is_inside(path):
        return False
    return event != "open" or (not arguments[2] & os.O_WRONLY and os.path.isfile(path))


class _ReadReports:
    def __init__(self) -> None:
        self._has_reported = False
        # What a thread did between runs, when the host takes no report: whether it ran code.
        self._unreported: bool | None = None
        self._paused_thread: int | None = None

    def install(self) -> None:
        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _WATCHED:
                self._observe(event, arguments)

        sys.addaudithook(hook)

    def begin_run(self, source: str) -> None:
        unreported, self._unreported, self._has_reported = self._unreported, None, False
        # A C library or a child process reads without an event, so naming the folder counts too.
        if unreported is not None or f'"{_ROOT}' in source or f"'{_ROOT}" in source:
            self.report(is_code=bool(unreported))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For a read of our own, of which the code gets nothing."""
        self._paused_thread = threading.get_ident()
        try:
            yield
        finally:
            self._paused_thread = None

    def _observe(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            filename = getattr(arguments[0], "co_filename", "<unknown>")
            if not filename.startswith("<") and _is_inside(filename):
                self.report(is_code=True)
        elif self._has_reported or self._paused_thread == threading.get_ident():
            return
        elif _is_read(event, arguments):
            self.report(is_code=False)

    def report(self, *, is_code: bool) -> None:
        try:
            query_sync("projects_read", is_code=is_code)
            self._has_reported = True
        except MCPError:
            self._unreported = is_code or bool(self._unreported)


read_reports = _ReadReports()
