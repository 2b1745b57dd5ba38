"""The broker's record of open plan blocks, during which it refuses changes in granted folders.

The interpreter's `plan_guard` reports each event by calling `mkdir` on one of the paths below. Code
could do the same, so this only prevents accidents. The grant is what limits hostile code.
"""

import errno
import os

BEGIN, END, END_OF_RUN = "/ipc/plan/begin", "/ipc/plan/end", "/ipc/plan/end-of-run"
# Reports that another thread is about to start a process for a block, which may end before the
# process exists.
PROCESS_MAY_OUTLIVE = "/ipc/plan/process-may-outlive"


def process_ids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


class PlanBlocks:
    def __init__(self) -> None:
        self._is_open = False
        self._has_refused = False
        self._older_than_block: set[int] = set()
        # Set once a process may have outlived its block. For the rest of the run, only these older
        # processes may make changes.
        self._only_allowed: set[int] | None = None

    def take_event(self, path: str) -> bool:
        """Handles the event that `path` names, and returns false if it names none.

        `END_OF_RUN` raises if a change was refused during the run, which tells the interpreter so.
        """
        if path == BEGIN:
            if not self._is_open:
                self._is_open, self._older_than_block = True, process_ids()
        elif path == PROCESS_MAY_OUTLIVE:
            self._restrict_newer_processes()
        elif path == END:
            if process_ids() - self._older_than_block:
                self._restrict_newer_processes()
            self._is_open = False
        elif path == END_OF_RUN:
            has_refused, self._has_refused = self._has_refused, False
            self._is_open, self._only_allowed = False, None
            if has_refused:
                raise OSError(errno.EROFS, "a change was refused in this run")
        else:
            return False
        return True

    def _restrict_newer_processes(self) -> None:
        if self._only_allowed is None:
            self._only_allowed = self._older_than_block

    def may_refuse(self) -> bool:
        return self._is_open or self._only_allowed is not None

    def check_change(self, thread: int) -> None:
        """Raises if that thread may not change a granted folder now."""
        allowed = self._only_allowed
        if self._is_open or (
            allowed is not None
            and not any(os.path.exists(f"/proc/{process}/task/{thread}") for process in allowed)
        ):
            self._has_refused = True
            raise OSError(errno.EROFS, "a plan's block changes no files")
