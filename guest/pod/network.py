"""Blocks a pod's network with seccomp, since its cluster may not enforce network policies."""

import errno
import socket
import sys

from ..system import seccomp
from ..system.seccomp import ALLOW, IF_EQUAL, MISSING, argument, fail, when


def shut_off() -> None:
    """Forbids all sockets but Unix sockets, and exits if that does not take effect."""
    only_unix = argument(0) + when(IF_EQUAL, socket.AF_UNIX, ALLOW) + fail(errno.ENETUNREACH)
    try:
        seccomp.install({"socket": only_unix, "socketpair": only_unix, "io_uring_setup": MISSING})
    except OSError as error:
        sys.exit(f"the pod's network cannot be shut off: {error}")
    try:
        socket.socket().close()
    except OSError:
        return
    sys.exit("the pod's network cannot be shut off: its runtime ignores seccomp filters")
