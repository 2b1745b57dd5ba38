"""The broker: the interpreter's parent process, which makes file calls for the confined code.

It exists only where folders are granted. Landlock keeps the code from tracing it or reaching its
descriptors. It must be an ancestor of the code, because it reads each call's arguments from the
caller's memory, which many systems allow only to ancestors.
"""

# The `signal` module converts each value to an enum and back, which would slow every open.
import _signal as signal  # type: ignore[import-not-found]
import contextlib
import errno
import fcntl
import os
import socket
import struct
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..system import syscalls
from . import grants
from .confinement import OWN_MOUNTS, confine, rules_open_own_mounts
from .file_calls import CALLS, Call, LeftToKernel, Opened, Services
from .intents import Intents
from .plan_blocks import PlanBlocks
from .proc_files import ProcFiles

if TYPE_CHECKING:
    from .exceptions import Exceptions

_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_NOTICE = struct.Struct("QIIiIQ6q")
_CONTINUE, _ADD_AND_SEND, _WAKE_ON_THIS_CORE = 1, 2, 1

_HANDLED_SIGNALS = (signal.SIGCHLD, signal.SIGINT)
_HANDLERS = {syscalls.NUMBERS[name]: CALLS[name] for name in CALLS.keys() & syscalls.NUMBERS}


class Broker:
    """Create it before the fork. The child then calls `confine_child`, the parent `take_over`."""

    def __init__(self, journal: Callable[[bytes], object], intents: Intents) -> None:
        self._journal, self._intents, self._served = journal, intents, _served_folders()
        self._parent_end, self._child_end = socket.socketpair()
        self.listener = -1

    def confine_child(self) -> None:
        self._parent_end.close()
        try:
            _check_mounts()
            listener = confine()
            socket.send_fds(self._child_end, [b"."], [listener])
            os.close(listener)
            self._child_end.close()
        except OSError as error:
            sys.exit(f"the sandbox cannot guard the folders: {error}")

    def take_over(self, child: int) -> bool:
        """Receives the child's seccomp listener, and returns whether it came.

        If it did not, the child could not confine itself, and has printed why.
        """
        self._child_end.close()
        with self._parent_end:
            received = socket.recv_fds(self._parent_end, 1, 1)[1]
        if received:
            self.listener = received[0]
            try:
                proc = ProcFiles(child)
            except PermissionError:
                sys.exit("folders need a process to read its child (kernel.yama.ptrace_scope < 2)")
            self._services = Services(
                self._journal, self._intents, PlanBlocks(), _load_exceptions(), self._served, proc
            )
            # This flag only makes calls faster, and kernels before Linux 6.6 reject it.
            with contextlib.suppress(OSError):
                fcntl.ioctl(self.listener, _SET_FLAGS, _WAKE_ON_THIS_CORE)
        return bool(received)

    def answer_one(self) -> None:
        """Answers one pending file call. Never raises, since the session ends with the broker."""
        try:
            self._answer()
        except OSError:
            # Receiving and answering both fail if the caller was interrupted or killed meanwhile.
            return

    def _answer(self) -> None:
        notice = bytearray(_NOTICE.size)
        fcntl.ioctl(self.listener, _RECEIVE, notice)
        notice_id, thread, _, number, _, _, *arguments = _NOTICE.unpack(notice)
        call, result, error, flags = Call(thread, self._services), 0, 0, 0
        try:
            try:
                if opened := _HANDLERS[number](call, arguments):
                    result = self._hand_over(notice_id, opened)
                    if not opened.is_watched:
                        return
            finally:
                call.close()
        except LeftToKernel:
            flags = _CONTINUE
        except OSError as failure:
            error = failure.errno or errno.EIO
        except Exception:
            error = errno.EIO
        fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", notice_id, result, -error, flags))

    def _hand_over(self, notice_id: int, opened: Opened) -> int:
        """Gives the caller a descriptor, and returns its number there.

        This answers the call too, unless the host watches the file. The broker must then close its
        own descriptor first, or the file could seem to be open after the run has closed it.
        """
        how = 0 if opened.is_watched else _ADD_AND_SEND
        fields = (notice_id, how, opened.descriptor, 0, opened.flags & os.O_CLOEXEC)
        # Block signals: if one interrupted this ioctl, the call would count as answered although
        # the caller got no descriptor.
        signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED_SIGNALS)
        try:
            request = bytearray(struct.pack("QIIII", *fields))
            return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request))
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED_SIGNALS)


def _served_folders() -> tuple[str, ...]:
    served = [folder["path"] for folder in grants.granted()]
    # Landlock cannot allow `/tmp` without allowing a granted folder inside it.
    if any(grants.is_within(path, "/tmp") for path in served):
        served.append("/tmp")
    if not rules_open_own_mounts():
        served += OWN_MOUNTS
    return tuple(f"{path}/" for path in served)


def _load_exceptions() -> "Exceptions | None":
    if not grants.mounts["exceptions"]:
        return None
    from .exceptions import Exceptions

    return Exceptions()


def _check_mounts() -> None:
    """Exits if a mounted folder is not the one that the host checked, as after a link swap.

    That cannot be told where a virtual machine numbers the host's files in its own way.
    """
    inodes = grants.mounts["inodes"]
    if os.stat("/ipc").st_ino != inodes["/ipc"]:
        return
    for path, inode in inodes.items():
        if os.stat(path).st_ino != inode:
            sys.exit(f"the runtime has another folder at {path}")
