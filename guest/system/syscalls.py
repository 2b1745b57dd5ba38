"""The system calls that Python has no function for, and the numbers that a filter needs."""

import ctypes
import os

# Each call's number on x86-64 and on 64-bit Arm, which lacks the older calls.
_TABLE = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "truncate": (76, 45),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "rmdir": (84, None),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "statx": (332, 291),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "io_uring_setup": (425, 425),
    "seccomp": (317, 277),
    "landlock_create_ruleset": (444, 444),
    "landlock_add_rule": (445, 445),
    "landlock_restrict_self": (446, 446),
}
# For each machine, its column in `_TABLE` and the architecture code that seccomp gives it.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

if os.uname().machine not in _MACHINES:
    raise SystemExit("folders and pods need an x86-64 or a 64-bit Arm machine")
_column, ARCHITECTURE = _MACHINES[os.uname().machine]
NUMBERS = {name: number for name, row in _TABLE.items() if (number := row[_column])}

_libc = ctypes.CDLL(None, use_errno=True)
_status = ctypes.create_string_buffer(256)


def call(name: str, *arguments: "int | bytes | ctypes.Array[ctypes.c_char] | None") -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = _libc.syscall(ctypes.c_long(NUMBERS[name]), *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def refresh_status(descriptor: int) -> None:
    """Makes the kernel ask a remote file system again for a file's size, times and links."""
    empty_path, force_sync, basic_fields = 0x1000, 0x2000, 0x7FF
    call("statx", descriptor, b"", empty_path | force_sync, basic_fields, _status)


def adopt_orphans() -> None:
    set_child_subreaper = 36
    _libc.prctl(set_child_subreaper, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def become_dumpable() -> None:
    """Makes the process dumpable, so that it owns its files in `/proc/self` again."""
    set_dumpable = 4
    _libc.prctl(set_dumpable, *map(ctypes.c_ulong, (1, 0, 0, 0)))
