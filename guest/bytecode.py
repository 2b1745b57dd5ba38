"""Compiles the bytecode that this interpreter lacks, for the host to keep with the packages.

The host's installer compiles for the host's Python, which an image's may not be, and images such as
`python:slim` ship a standard library without bytecode. A sandbox can write to neither place, so it
would compile every module that it imports, in every session. `src/sandbox/bytecode.rs` stores what
is compiled here.
"""

import binascii
import marshal
import os
import struct
import warnings
from collections.abc import Iterator
from importlib.util import MAGIC_NUMBER, cache_from_source

from .api.packages import STANDARD_BYTECODE, STANDARD_LIBRARY
from .channel import channel
from .encoding import encode

# Code in a sandbox is unlikely to import from these, and they are most of the source.
_SKIPPED = {"__pycache__", "dist-packages", "idlelib", "site-packages", "test", "tests"}


def _sources_without_bytecode(folder: str) -> Iterator[str]:
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = (name for name in subfolders if name not in _SKIPPED)
        paths = (os.path.join(parent, name) for name in names if name.endswith(".py"))
        yield from (path for path in paths if not os.path.exists(cache_from_source(path)))


def _compile(path: str) -> bytes:
    """Returns what `py_compile` would write, which can only write to a file."""
    with open(path, "rb") as file:
        code, found = compile(file.read(), path, "exec", dont_inherit=True), os.fstat(file.fileno())
    # Python ignores the bytecode if the source no longer has this time and size (PEP 552).
    header = struct.pack("<4sIII", MAGIC_NUMBER, 0, int(found.st_mtime) % 2**32, found.st_size)
    return header + marshal.dumps(code)


def send_missing(installation: str) -> None:
    """Sends the host each missing file with its path in the installation, and then `null`."""
    warnings.simplefilter("ignore")
    for folder, destination in ((installation, ""), (STANDARD_LIBRARY, STANDARD_BYTECODE)):
        for path in _sources_without_bytecode(folder):
            try:
                content = binascii.b2a_base64(_compile(path), newline=False)
            except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
                # Packages also ship templates and examples that are not valid Python.
                continue
            place = os.path.join(destination, os.path.relpath(cache_from_source(path), folder))
            channel.send(b"bytecode", 0, encode({"path": place, "content": content.decode()}))
    channel.send(b"bytecode", 0, b"null")
