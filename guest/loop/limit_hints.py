"""Names the sandbox's limit behind an error, and the setting that raises it."""

import contextlib
import errno
import os

from ..folders import grants
from ..system import cgroups

_MEMORY = "work in smaller pieces, or have the user raise MCP_BRIDGE_MEMORY"
_PROCESSES = "use fewer threads and processes at once, or have the user raise MCP_BRIDGE_PIDS"
_FILE_SIZE = (
    "no file can be larger than the sandbox's largest directory; "
    "the user can raise MCP_BRIDGE_MAX_STORE, or grant a folder with --write"
)
_OPEN_FILES = "close files once they are read; no setting raises the limit on open files"
_SCRATCH_SETTINGS = {
    "/tmp": "MCP_BRIDGE_MAX_TMP",
    "/workspace": "MCP_BRIDGE_MAX_WORKSPACE",
    "/dev/shm": None,
}
# Texts that mean a full disk. Most libraries quote the system's message in their own errors, while
# SQLite and lxml word it differently.
_NO_SPACE = (os.strerror(errno.ENOSPC), "database or disk is full", "IO_ENOSPC")
# A file system with less than this free counts as full, as a failed write may leave a little.
_NEARLY_NO_BYTES, _NEARLY_NO_FILES = 1 << 20, 16


def hint_for_limit(error: BaseException) -> str | None:
    """Returns a hint if `error`, or any error that led to it, is due to a sandbox limit.

    Earlier errors count because the cleanup after a failure often fails too.
    """
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and not any(cause is earlier for earlier in seen):
        if hint := _hint(cause):
            return hint
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
    return None


def _hint(error: BaseException) -> str | None:
    kind, message, code = type(error).__name__, str(error), getattr(error, "errno", None)
    # Check this before memory errors, since DuckDB reports a full temporary folder as one.
    if "max_temp_directory_size" in message:
        return f"{_MEMORY} and MCP_BRIDGE_MAX_WORKSPACE, where DuckDB keeps what does not fit"
    if isinstance(error, MemoryError) or code == errno.ENOMEM or kind == "OutOfMemoryException":
        return _MEMORY
    # In a container, the kernel may kill a child process for memory and spare the interpreter.
    if kind in ("CalledProcessError", "BrokenProcessPool") and cgroups.has_killed_for_memory():
        return f"a process of this session was killed for want of memory; {_MEMORY}"
    if any(words in message for words in _NO_SPACE):
        return _hint_for_no_space(getattr(error, "filename", None))
    if os.strerror(errno.EFBIG) in message:
        return _FILE_SIZE
    if code == errno.EMFILE:
        return _OPEN_FILES
    if message == "can't start new thread" or (code == errno.EAGAIN and _is_from_a_fork(error)):
        return _PROCESSES
    return None


def _is_from_a_fork(error: BaseException) -> bool:
    """Whether a fork raised this `EAGAIN`, which a socket, pipe or lock can also raise."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    names = trace.tb_frame.f_code.co_names if trace else ()
    return any("fork" in name or "spawn" in name for name in names)


def _hint_for_no_space(path: object) -> str | None:
    """Names the file system that is probably full, judging by `path` and by free space.

    Most failed writes have no path, and a library may have deleted its file since, so it may be a
    guess.
    """
    usage = {}
    for directory in _SCRATCH_SETTINGS:
        with contextlib.suppress(OSError):
            usage[directory] = os.statvfs(directory)

    def describe(directory: str) -> str:
        found, setting = usage[directory], _SCRATCH_SETTINGS[directory]
        if found.f_files and found.f_ffree < _NEARLY_NO_FILES:
            return f"{directory} holds {found.f_files} files at most"
        size = found.f_blocks * found.f_frsize / (1 << 20)
        return f"{directory} holds {size:g} MiB ({setting or 'no setting raises that'})"

    full = [
        directory
        for directory, found in usage.items()
        if found.f_bavail * found.f_frsize < _NEARLY_NO_BYTES
        or (found.f_files and found.f_ffree < _NEARLY_NO_FILES)
    ]
    if isinstance(path, str):
        real = os.path.realpath(path)
        if grants.granted_folder_of(real) or grants.is_within(real, "/projects"):
            return "the disk that holds this folder is full"
        full = [directory for directory in usage if grants.is_within(real, directory)] or full
    limits = ", and ".join(map(describe, full or [it for it in usage if _SCRATCH_SETTINGS[it]]))
    doubt = "" if full else "unless the user's disk is full, scratch space ran out: "
    return (
        f"{doubt}{limits}. Delete files there, or have the user raise the setting; "
        "what is stored there also counts towards MCP_BRIDGE_MEMORY"
    )
