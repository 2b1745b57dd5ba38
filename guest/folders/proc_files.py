"""The files in `/proc` that the broker needs for every call, kept open to save looking them up."""

import os

_LONGEST_PATH = 4096


def _memory_of(thread: int) -> int:
    return os.open(f"/proc/{thread}/mem", os.O_RDONLY)


class ProcFiles:
    """Create it after the fork, so that the interpreter inherits none of these descriptors."""

    def __init__(self, interpreter: int) -> None:
        self._own_descriptors = os.open("/proc/self/fd", os.O_PATH | os.O_DIRECTORY)
        # Only the interpreter's memory stays open. Another thread's ID may be reused, or belong to
        # a child of `vfork`, whose memory is its parent's until it starts a program.
        self._interpreter, self._interpreters_memory = interpreter, _memory_of(interpreter)

    def path_of(self, descriptor: int) -> str:
        """Returns the real path of one of the broker's descriptors."""
        return os.readlink(str(descriptor), dir_fd=self._own_descriptors)

    def reopen(self, descriptor: int, flags: int) -> int:
        return os.open(str(descriptor), flags, dir_fd=self._own_descriptors)

    def read_text(self, thread: int, address: int) -> str:
        """Reads a C string from a thread's memory. One that is too long for a path gives ""."""
        found = b""
        if thread == self._interpreter:
            found = os.pread(self._interpreters_memory, _LONGEST_PATH, address)
        # The open memory is empty once the interpreter has started another program in its place.
        if not found:
            memory = _memory_of(thread)
            try:
                found = os.pread(memory, _LONGEST_PATH, address)
            finally:
                os.close(memory)
        return os.fsdecode(found[: max(found.find(0), 0)])
