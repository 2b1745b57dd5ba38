"""Keeps a plan's block from changing the user's folders, since a plan cannot record that.

While any block is open, the broker refuses changes from every thread and process. Two things
escape the broker, and are checked here: it sees no write to a file that is already open, and it
cannot tell which tasks and threads began in a block that has since ended.
"""

import contextlib
import errno
import gc
import os
import stat
import sys
import threading
from collections.abc import Iterator
from typing import Any

from ..errors import MCPError
from ..interrupts import interrupts
from ..ownership import Block, current_owner
from . import grants, plan_blocks

_EXPLANATION = (
    "a plan records only tool calls, so granted folders are read-only in its block, and for work "
    "that began there. Write to /workspace, or change the files after the block or in a later run"
)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For each of Python's audit events, the positions of each changed path and of its `dir_fd`.
_CHANGES: dict[str, list[tuple[int, int | None]]] = {
    "open": [(0, None)],
    "os.chmod": [(0, 2)],
    "os.chown": [(0, 3)],
    "os.link": [(0, 2), (1, 3)],
    "os.mkdir": [(0, 2)],
    "os.remove": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.rmdir": [(0, 1)],
    "os.symlink": [(1, 2)],
    "os.truncate": [(0, None)],
    "os.utime": [(0, 3)],
    "sqlite3.connect": [(0, None)],
}
_PROCESS_STARTS = ("os.fork", "os.posix_spawn", "os.system", "subprocess.Popen")
_WATCHED = frozenset((*_CHANGES, *_PROCESS_STARTS))


def _is_writable(path: str) -> bool:
    return bool((holder := grants.granted_folder_of(path)) and holder["write"])


def _files_open_for_writing() -> Iterator[str]:
    """Yields the files in granted folders that any process has open for writing.

    The broker's descriptors cannot be read from here, and are left out.
    """
    for process in plan_blocks.process_ids():
        with contextlib.suppress(OSError):
            for name in os.listdir(directory := f"/proc/{process}/fd"):
                with contextlib.suppress(OSError):
                    link = f"{directory}/{name}"
                    # The mode of a link in `/proc/PID/fd` shows whether the file was opened for
                    # writing.
                    can_write = os.lstat(link).st_mode & stat.S_IWUSR
                    path = os.readlink(link)
                    if can_write and _is_writable(path) and os.stat(link).st_nlink:
                        yield path


def _changed_paths(event: str, arguments: tuple[Any, ...]) -> Iterator[str]:
    if event == "open" and not arguments[2] & _WRITING:
        return
    for path_at, directory_at in _CHANGES[event]:
        path = arguments[path_at]
        path = f"/proc/self/fd/{path}" if isinstance(path, int) else os.fsdecode(path)
        if event == "sqlite3.connect":
            path, _, options = path.removeprefix("file:").partition("?")
            if path in ("", ":memory:") or "mode=ro" in options.split("&"):
                return
        if directory_at and arguments[directory_at] >= 0:
            path = os.path.join(f"/proc/self/fd/{arguments[directory_at]}", path)
        # A call may change either a link or its target, so yield both paths.
        yield os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        yield os.path.realpath(path)


class _PlanGuard:
    def __init__(self) -> None:
        self._is_needed = any(folder["write"] for folder in grants.granted())
        # Each open block, with the ID of the thread that began it.
        self._open_blocks: dict[Block, int] = {}
        self._lock = threading.Lock()
        self._has_audit_hook = False
        self._has_refused = False

    def begin(self, block: Block) -> None:
        if not self._is_needed:
            return
        with interrupts, self._lock:
            # Add the audit hook only when needed: it slows the interpreter, and cannot be removed.
            if not self._has_audit_hook:
                self._has_audit_hook = True
                sys.addaudithook(self._check_work_of_blocks)
            self._open_blocks[block] = threading.get_ident()
            os.mkdir(plan_blocks.BEGIN)
        if any(_files_open_for_writing()):
            # The code may have dropped the file without closing it, so collect garbage and look
            # again.
            gc.collect()
            if path := next(_files_open_for_writing(), None):
                raise MCPError(
                    f"a plan's block cannot begin while {path} is open for writing, since it must "
                    "change no files\nhint: close that file or database first; you can open it "
                    "again for reading inside the block"
                )

    def end(self, block: Block) -> None:
        with interrupts, self._lock:
            if self._open_blocks.keys() == {block}:
                os.mkdir(plan_blocks.END)
            self._open_blocks.pop(block, None)

    def end_run(self) -> list[str]:
        """Ends the blocks that are still open, and returns a note if a change was refused."""
        if not self._has_audit_hook:
            return []
        with self._lock:
            self._open_blocks.clear()
            has_refused, self._has_refused = self._has_refused, False
            try:
                os.mkdir(plan_blocks.END_OF_RUN)
            except OSError:
                has_refused = True
        return [f"Write access to a file was refused: {_EXPLANATION}."] * has_refused

    def _check_work_of_blocks(self, event: str, arguments: tuple[Any, ...]) -> None:
        """The audit hook: refuses file changes and late process starts by work from a block.

        It checks open blocks too, since a block may end before another thread's call reaches the
        broker.
        """
        if event not in _WATCHED or not (block := current_owner().block_of_writes()):
            return
        thread_of_block = self._open_blocks.get(block)
        if event in _PROCESS_STARTS:
            if thread_of_block is None:
                self._has_refused = True
                raise OSError(errno.EROFS, "work from a plan's ended block cannot start a process")
            if thread_of_block != threading.get_ident():
                os.mkdir(plan_blocks.PROCESS_MAY_OUTLIVE)
        # In an open block the broker refuses write access, and SQLite falls back to reading.
        elif event == "sqlite3.connect" and thread_of_block is not None:
            return
        elif path := next(filter(_is_writable, _changed_paths(event, arguments)), None):
            self._has_refused = True
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)


plan_guard = _PlanGuard()
