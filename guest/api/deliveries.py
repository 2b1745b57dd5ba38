"""`deliver()`: sends a file to the host in pieces, to be saved for the user."""

import binascii
import contextlib
import io
import os
import stat
from collections.abc import Iterable
from typing import Any

from ..channel import query_sync
from ..errors import MCPError
from ..protocol import DeliveryStep

_PIECE_BYTES = 384 * 1024
# The largest file that still fits in one frame once it is encoded as base64.
LARGEST_UPLOAD = 47 << 20

# The SHA-256 of each file that this session delivered, by its path on the host. It is `None` for a
# file that is too large to upload.
_digests: dict[str, str | None] = {}


def _ask(step: DeliveryStep, **arguments: object) -> Any:
    return query_sync("deliver", **{step: arguments})


def _send(name: str, size: int, pieces: Iterable[bytes | memoryview]) -> str:
    from hashlib import sha256  # slow to import, and most sessions deliver nothing

    digest = sha256() if size <= LARGEST_UPLOAD else None
    delivery = _ask("begin", name=name, size=size)
    try:
        for piece in pieces:
            _ask("append", id=delivery, base64=binascii.b2a_base64(piece, newline=False).decode())
            if digest:
                digest.update(piece)
        path = str(_ask("finish", id=delivery))
    except Exception:
        with contextlib.suppress(MCPError):
            _ask("abandon", id=delivery)
        raise
    _digests[path] = digest.hexdigest() if digest else None
    return path


def was_delivered(path: str) -> bool:
    return path in _digests


def read_delivered(path: str) -> bytes:
    """Reads a file that this session delivered back from the host, as our copy may be gone."""
    if (digest := _digests[path]) is None:
        raise ValueError(f"{path} is over the limit of {LARGEST_UPLOAD >> 20} MiB for an upload")
    return binascii.a2b_base64(_ask("read", name=os.path.basename(path), sha256=digest))


def _send_file(path: str, name: str | None) -> str:
    # Check the file's type before opening it, since opening a FIFO would wait for a writer.
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode):
        raise ValueError(f"{path!r} is not a file; pack a folder with shutil.make_archive")
    with open(path, "rb") as file:
        pieces = iter(lambda: file.read(_PIECE_BYTES), b"")
        return _send(os.path.basename(path) if name is None else name, found.st_size, pieces)


def deliver(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview | io.BytesIO,
    name: str | None = None,
) -> str:
    """Gives the user a copy of a file, or of bytes, and returns its path on their machine.

    Tools can use that path; this sandbox cannot. A name that is taken gets a number.
    """
    if not isinstance(name, str | None):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    if isinstance(source, str) and ("\n" in source or len(source) > 4096):
        raise ValueError("a str is taken as a path; for text, use deliver(text.encode(), name)")
    if isinstance(source, str | os.PathLike):
        return _send_file(os.fsdecode(source), name)
    if isinstance(source, io.BytesIO):
        source = source.getvalue()
    if not isinstance(source, bytes | bytearray | memoryview):
        kind = type(source).__name__
        raise TypeError(f"deliver takes a path or bytes, not {kind}: save it to a file first")
    if name is None:
        raise TypeError('bytes need a name, as in deliver(data, "report.csv")')
    view = memoryview(source)
    view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
    starts = range(0, len(view), _PIECE_BYTES)
    return _send(name, len(view), (view[start : start + _PIECE_BYTES] for start in starts))
