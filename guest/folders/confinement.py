"""Keeps code from opening or changing anything in the user's folders by itself.

A mount, even a read-only one, still leads to whoever listens on a socket or a FIFO in it. So
Landlock closes the folders, and a seccomp filter sends file calls to the `broker`, which makes
the harmless ones for the code. The kernel keeps both for good, and for every child.
"""

import errno
import os
import socket
import struct
import sys

from .. import libraries
from ..system import seccomp, syscalls
from ..system.seccomp import (
    ALLOW,
    AND,
    ASK_BROKER,
    IF_ANY_BIT,
    IF_EQUAL,
    MISSING,
    argument,
    fail,
    when,
)
from . import grants
from .file_calls import CALLS

# Versions of Landlock. The first cannot allow a move from one directory to another.
_WITH_MOVES, _WITH_TRUNCATION, _WITH_SOCKETS = 2, 3, 9
_WRITE, _READ, _MAKE_SOCKET, _MOVE, _TRUNCATE, _CONNECT = (1 << n for n in (1, 2, 9, 13, 14, 16))
_REMOVE_AND_MAKE = 0x1FF0

_TMPDIR = "/tmp/.sandbox"
# The user that an engine runs folders as may own more, such as `/run`.
_WRITABLE = ("/tmp", "/workspace", "/projects", _TMPDIR)


def confine() -> int:
    """Returns the descriptor on which the broker gets the calls."""
    try:
        version = syscalls.call("landlock_create_ruleset", None, 0, 1)
    except OSError:
        version = 0
    if (newest := grants.order["newest_landlock"]) is not None:
        version = min(version, newest)
    if version < _WITH_MOVES:
        sys.exit(
            "sockets and FIFOs in a folder cannot be closed off without Landlock, which needs "
            "Linux 5.19 or later with it switched on, and an engine that allows it"
        )
    _close_folders(version)
    if version < _WITH_SOCKETS:
        libraries.avoid_unix_sockets()
    # Once the broker has a call, a signal must not make the code repeat it.
    new_listener, wait_killably = 1 << 3, 1 << 5
    return seccomp.install(_rules(version >= _WITH_SOCKETS), new_listener | wait_killably)


def _close_folders(version: int) -> None:
    on_files = _READ | _WRITE | (_TRUNCATE if version >= _WITH_TRUNCATION else 0)
    on_directories = on_files | _REMOVE_AND_MAKE | _MOVE
    # Allowed nowhere, which leaves the sockets that the code itself listens on.
    handled = on_directories | (_CONNECT if version >= _WITH_SOCKETS else 0)
    ruleset = syscalls.call("landlock_create_ruleset", struct.pack("Q", handled), 8, 0)
    closed = [folder["path"] for folder in grants.granted()]

    def allow(path: str, rights: int) -> None:
        descriptor = os.open(path, os.O_PATH)
        syscalls.call("landlock_add_rule", ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)

    # A right covers all that is below it, so the way to a folder gets none.
    def allow_all_else_in(directory: str) -> None:
        for entry in list(os.scandir(directory)):
            if entry.is_symlink() or entry.path in closed:
                continue
            if any(grants.is_within(path, entry.path) for path in closed):
                allow_all_else_in(entry.path)
            else:
                allow(entry.path, on_directories if entry.path in _WRITABLE else _READ)

    # The broker then serves `/tmp` too, but cannot make a socket for the code.
    if in_tmp := [each for each in grants.granted() if grants.is_within(each["path"], "/tmp")]:
        if any(each["write"] for each in in_tmp):
            os.environ["TMPDIR"] = _TMPDIR
            os.mkdir(_TMPDIR)
        else:
            allow("/tmp", _MAKE_SOCKET)
    allow_all_else_in("/")
    allow("/dev", on_files)
    allow("/dev/shm", on_directories)
    syscalls.call("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)


def _rules(allows_unix_sockets: bool) -> dict[str, seccomp.Program]:
    refuse = fail(errno.EPERM)
    rules = dict.fromkeys(CALLS, ASK_BROKER)
    for name, flags in (("open", 1), ("openat", 2)):
        unnamed_file = when(IF_ANY_BIT, os.O_TMPFILE & ~os.O_DIRECTORY, ASK_BROKER)
        no_file = when(IF_ANY_BIT, os.O_DIRECTORY | os.O_PATH, ALLOW)
        rules[name] = argument(flags) + unnamed_file + no_file + ASK_BROKER
    # An access list is a mode by another name.
    for name in ("setxattr", "lsetxattr", "fsetxattr", "setxattrat"):
        rules[name] = fail(errno.ENOTSUP)
    rules["openat2"] = rules["io_uring_setup"] = MISSING
    if not allows_unix_sockets:
        rules["socket"] = argument(0) + when(IF_EQUAL, socket.AF_UNIX, refuse) + ALLOW
        # One of a pair of datagram sockets can still send to any address.
        kind = [*argument(1), (AND, 0, 0, 0xF)]
        rules["socketpair"] = kind + when(IF_EQUAL, socket.SOCK_STREAM, ALLOW) + refuse
    return rules
