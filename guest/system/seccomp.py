"""Builds and installs seccomp filters. They cannot be removed, and children inherit them."""

import ctypes
import errno
import struct

from . import syscalls

LOAD, AND, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_FIRST_X32_CALL = 0x40000000

# BPF instructions: the operation, how many to skip if true, how many if false, and the operand.
Program = list[tuple[int, int, int, int]]


def argument(index: int) -> Program:
    return [(LOAD, 0, 0, 16 + 8 * index)]


def when(test: int, operand: int, then: Program) -> Program:
    return [(test, 0, len(then), operand), *then]


def fail(error: int) -> Program:
    return [(_RETURN, 0, 0, 0x00050000 | error)]


ALLOW: Program = [(_RETURN, 0, 0, 0x7FFF0000)]
ASK_BROKER: Program = [(_RETURN, 0, 0, 0x7FC00000)]
MISSING = fail(errno.ENOSYS)


def install(rules: dict[str, Program], flags: int = 0) -> int:
    """Installs a filter that allows calls without a rule, and refuses other architectures'."""
    program = [(LOAD, 0, 0, 4), (IF_EQUAL, 1, 0, syscalls.ARCHITECTURE), *MISSING]
    program += [(LOAD, 0, 0, 0), *when(IF_AT_LEAST, _FIRST_X32_CALL, MISSING)]
    for name, rule in rules.items():
        if name in syscalls.NUMBERS:
            program += when(IF_EQUAL, syscalls.NUMBERS[name], rule)
    steps = [struct.pack("HBBI", *step) for step in program + ALLOW]
    code = ctypes.create_string_buffer(b"".join(steps))
    set_filter = 1
    header = struct.pack("HP", len(steps), ctypes.addressof(code))
    return syscalls.call("seccomp", set_filter, flags, header)
