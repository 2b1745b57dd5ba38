"""Keeps code from opening or changing anything in the user's folders without the broker.

A mount, even a read-only one, would let code talk to host programs that listen on a socket or a
FIFO in it. So Landlock denies access to the folders, and a seccomp filter sends file calls to the
broker, which makes the harmless ones for the code. Neither can be removed, and children inherit
both.
"""

import errno
import os
import socket
import struct
import sys
from functools import partial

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

# The Landlock ABI versions that added each feature. Version 1 cannot allow moving a file between
# directories.
_WITH_MOVES, _WITH_TRUNCATION, _WITH_SOCKETS = 2, 3, 9
_WRITE, _READ, _MAKE_SOCKET, _MOVE, _TRUNCATE, _CONNECT = (1 << n for n in (1, 2, 9, 13, 14, 16))
_LIST, _REMOVE_AND_MAKE = 1 << 3, 0x1FF0

_TMPDIR = "/tmp/.sandbox"
# The only places where code may write by itself. File permissions are not enough, because the user
# that an engine runs the sandbox as may own other places, such as `/run`.
_WRITABLE = ("/tmp", "/workspace", "/projects", _TMPDIR)
# The bridge's own folders, which come from the host as the granted ones do.
OWN_MOUNTS = ("/ipc", "/packages", "/projects")


def _new_ruleset(handled: int) -> int:
    return syscalls.call("landlock_create_ruleset", struct.pack("Q", handled), 8, 0)


def _allow(ruleset: int, path: str, rights: int) -> None:
    if path in OWN_MOUNTS and grants.mounts["leaves_out_rules_for_mounts"]:
        return
    descriptor = os.open(path, os.O_PATH)
    syscalls.call("landlock_add_rule", ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
    os.close(descriptor)


def rules_open_own_mounts() -> bool:
    """Tries in a child whether Landlock's rules can allow access to the bridge's own folders.

    They cannot on some file systems through which a virtual machine gets the host's folders.
    """
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        ruleset = _new_ruleset(_READ | _LIST)
        for path in OWN_MOUNTS:
            _allow(ruleset, path, _READ | _LIST)
        syscalls.call("landlock_restrict_self", ruleset, 0)
        for path in (__file__, *OWN_MOUNTS):
            os.open(path, os.O_RDONLY)
        os._exit(0)
    finally:
        os._exit(1)


def confine() -> int:
    """Confines this process, and returns the descriptor on which its file calls arrive."""
    try:
        version = syscalls.call("landlock_create_ruleset", None, 0, 1)
    except OSError:
        version = 0
    if (newest := grants.mounts["newest_landlock"]) is not None:
        version = min(version, newest)
    if version < _WITH_MOVES:
        sys.exit(
            "sockets and FIFOs in a folder cannot be closed off without Landlock, which needs "
            "Linux 5.19 or later with it switched on, and an engine that allows it"
        )
    _close_folders(version)
    if version < _WITH_SOCKETS:
        libraries.avoid_unix_sockets()
    # `wait_killably` keeps a signal from restarting a call that the broker has already received.
    new_listener, wait_killably = 1 << 3, 1 << 5
    return seccomp.install(_rules(version >= _WITH_SOCKETS), new_listener | wait_killably)


def _close_folders(version: int) -> None:
    on_files = _READ | _WRITE | (_TRUNCATE if version >= _WITH_TRUNCATION else 0)
    on_directories = on_files | _REMOVE_AND_MAKE | _MOVE
    # No rule allows `_CONNECT`, so code can connect only to sockets that it listens on itself.
    handled = on_directories | (_CONNECT if version >= _WITH_SOCKETS else 0)
    ruleset = _new_ruleset(handled)
    closed = [folder["path"] for folder in grants.granted()]
    allow = partial(_allow, ruleset)

    # A Landlock rule covers everything below its path, so the ancestors of a granted folder get no
    # rule, and their other entries each get one.
    def allow_all_else_in(directory: str) -> None:
        for entry in list(os.scandir(directory)):
            if entry.is_symlink() or entry.path in closed:
                continue
            if any(grants.is_within(path, entry.path) for path in closed):
                allow_all_else_in(entry.path)
            else:
                allow(entry.path, on_directories if entry.path in _WRITABLE else _READ)

    # With a granted folder inside `/tmp`, the broker handles all of `/tmp`. It cannot create a
    # socket for the code, so the code needs a place where it may create one itself.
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
    # Refuse extended attributes, since an access control list could change a file's mode.
    for name in ("setxattr", "lsetxattr", "fsetxattr", "setxattrat"):
        rules[name] = fail(errno.ENOTSUP)
    rules["openat2"] = rules["io_uring_setup"] = MISSING
    if not allows_unix_sockets:
        rules["socket"] = argument(0) + when(IF_EQUAL, socket.AF_UNIX, refuse) + ALLOW
        # Allow only stream pairs: a socket of a datagram pair can still send to any address.
        kind = [*argument(1), (AND, 0, 0, 0xF)]
        rules["socketpair"] = kind + when(IF_EQUAL, socket.SOCK_STREAM, ALLOW) + refuse
    return rules
