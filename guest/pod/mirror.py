"""The pod's side of copying `/projects` to and from the host, and `/packages` from it.

`src/sandbox/kubernetes/messages.rs` describes the messages.
"""

import contextlib
import os
import stat
import struct
import time
from collections.abc import Callable, Generator, Iterator
from typing import BinaryIO

_PROJECTS = b"/projects"
_DRAFT = b".mcp-bridge-draft"
_HEADER = struct.Struct(">cIqQ")
_PIECE_BYTES = 60 * 1024
_LONGEST_PATH = 4096
# File times are coarse, so a second write within this many seconds may not change them.
_CLOCK_STEP = 0.011

_Stamp = tuple[int, ...]
_DIRECTORY: _Stamp = (0,)
_IN_CONFLICT: _Stamp = ()


def _stamp(found: os.stat_result) -> _Stamp:
    if stat.S_ISDIR(found.st_mode):
        return _DIRECTORY
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _stamp_of(path: bytes) -> _Stamp | None:
    try:
        return _stamp(os.lstat(path))
    except OSError:
        return None


def _scan() -> dict[bytes, os.stat_result]:
    """Lists everything in `/projects`, with each folder before its content.

    Raises if a folder cannot be read, since treating it as empty would delete its files on the
    host.
    """
    found, directories = {}, [_PROJECTS]
    while directories:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for entry in list(os.scandir(directories.pop())):
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    kind = stat.S_IFMT(status.st_mode)
                    if kind not in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                        continue
                    if entry.name.startswith(_DRAFT) or len(entry.path) > _LONGEST_PATH - 300:
                        continue
                    needed = stat.S_IRWXU if kind == stat.S_IFDIR else stat.S_IRUSR
                    if status.st_mode & needed != needed:
                        os.chmod(entry.path, stat.S_IMODE(status.st_mode) | needed)
                    if kind == stat.S_IFDIR:
                        directories.append(entry.path)
                    found[entry.path] = status
    return found


class Mirror:
    def __init__(self, send_to_host: Callable[[bytes], None], most_bytes: int) -> None:
        self._send_to_host, self._most_bytes = send_to_host, most_bytes
        # The stamp of each path in `/projects` when it was last copied, in either direction.
        self._known: dict[bytes, _Stamp] = {}
        # The files that were too large to send, each with the size of the host's older copy.
        self._refused: dict[bytes, int] = {}
        # The file being received: its open temporary file, its path and its modification time.
        self._arriving: tuple[BinaryIO, bytes, int] | None = None

    def _report_error(self, path: bytes, error: OSError) -> None:
        self._send_to_host(b"N%s: %s" % (path[:300], str(error.strerror).encode()))

    def _send_entry(
        self, kind: bytes, path: bytes, found: os.stat_result | None = None, target: bytes = b""
    ) -> None:
        numbers = (0, 0, 0)
        if found:
            numbers = (found.st_mode, min(max(found.st_mtime_ns, 0), 2**63 - 1), found.st_size)
        self._send_to_host(b"E" + _HEADER.pack(kind, *numbers) + path + b"\0" + target)

    def send_changes(self) -> Iterator[None]:
        """Sends what changed in `/projects`. It yields after each piece, to let interrupts in."""
        try:
            found = _scan()
        except OSError as error:
            return self._report_error(os.fsencode(error.filename or _PROJECTS), error)
        gone = self._known.keys() - found.keys()
        in_the_way = {
            path
            for path, stamp in self._known.items()
            if path in found and (stamp == _DIRECTORY) != stat.S_ISDIR(found[path].st_mode)
        }
        inside = tuple(path + b"/" for path in in_the_way)
        self._send_removals(in_the_way | {path for path in gone if path.startswith(inside)})
        room = self._most_bytes - sum(map(self._stored_size, self._known))
        for path, status in found.items():
            if self._known.get(path) == _stamp(status):
                continue
            try:
                if stat.S_ISREG(status.st_mode):
                    room -= yield from self._send_file(path, self._stored_size(path), room)
                    continue
                if stat.S_ISDIR(status.st_mode):
                    self._send_entry(b"d", path)
                else:
                    self._send_entry(b"l", path, target=os.readlink(path))
                self._known[path] = _stamp(status)
            except FileNotFoundError:
                continue
            except OSError as error:
                self._report_error(path, error)
        # Send removals last, so that a moved file is not lost if the connection is cut.
        self._send_removals(gone & self._known.keys())

    def _stored_size(self, path: bytes) -> int:
        stamp = self._known.get(path, ())
        return self._refused.get(path, stamp[1] if len(stamp) > 1 else 0)

    def _send_removals(self, paths: set[bytes]) -> None:
        for path in sorted(paths, reverse=True):
            del self._known[path]
            self._refused.pop(path, None)
            self._send_entry(b"x", path)

    def _send_file(self, path: bytes, old_size: int, room: int) -> Generator[None, None, int]:
        """Sends one file, and returns by how many bytes the host's `/projects` grows."""
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            if not stat.S_ISREG((found := os.fstat(descriptor)).st_mode):
                return 0
            if 0 < (rest := found.st_ctime + _CLOCK_STEP - time.time()) < 1:
                time.sleep(rest)
            self._send_entry(b"f", path, found)
            if found.st_size - old_size > max(room, 0):
                # The host would refuse the file, so abandon it. It counts as its old size, and is
                # tried again when it changes.
                self._send_to_host(b"A")
                self._known[path], self._refused[path] = _stamp(found), old_size
                return 0
            unsent = found.st_size
            try:
                while unsent and (piece := os.read(descriptor, min(unsent, _PIECE_BYTES))):
                    self._send_to_host(b"D" + piece)
                    unsent -= len(piece)
                    yield
            except OSError:
                self._send_to_host(b"A")
                raise
            self._send_to_host(b"Z")
            self._known[path] = _stamp(found)
            self._refused.pop(path, None)
            return found.st_size - old_size
        finally:
            os.close(descriptor)

    def receive_entry(self, data: bytes) -> None:
        kind, mode, modified, _ = _HEADER.unpack_from(data)
        path, _, target = data[_HEADER.size :].partition(b"\0")
        draft = _draft_for(path)
        try:
            if kind == b"d":
                if self._may_replace(path) or os.path.isdir(path):
                    os.makedirs(path, exist_ok=True)
                    self._remember(path)
            elif kind == b"x":
                self._remove(path)
            else:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with contextlib.suppress(FileNotFoundError):
                    os.remove(draft)
                if kind == b"l":
                    os.symlink(target, draft)
                    self._put_in_place(path)
                else:
                    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777)
                    self._arriving = (open(descriptor, "wb"), path, modified)  # noqa: SIM115
        except OSError as error:
            self._report_error(path, error)

    def receive_piece(self, piece: bytes) -> None:
        if self._arriving:
            try:
                self._arriving[0].write(piece)
            except OSError as error:
                self._report_error(self._arriving[1], error)
                self.abandon_file()

    def finish_file(self) -> None:
        if self._arriving:
            file, path, modified = self._arriving
            try:
                file.flush()
                os.utime(file.fileno(), ns=(modified, modified))
                self._put_in_place(path)
            except OSError as error:
                self._report_error(path, error)
            self.abandon_file()

    def abandon_file(self) -> None:
        if self._arriving:
            (file, path, _), self._arriving = self._arriving, None
            with contextlib.suppress(OSError):
                file.close()
            with contextlib.suppress(OSError):
                os.remove(_draft_for(path))

    def _may_replace(self, path: bytes) -> bool:
        """Whether the host's version may replace `path`. A local change wins, and is sent next."""
        if not path.startswith(_PROJECTS) or _stamp_of(path) in (None, self._known.get(path)):
            return True
        self._known[path] = _IN_CONFLICT
        return False

    def _remember(self, path: bytes) -> None:
        if path.startswith(_PROJECTS):
            self._known[path] = _stamp(os.lstat(path))
            self._refused.pop(path, None)

    def _put_in_place(self, path: bytes) -> None:
        if self._may_replace(path):
            os.replace(_draft_for(path), path)
            self._remember(path)
        else:
            os.remove(_draft_for(path))

    def _remove(self, path: bytes) -> None:
        if self._may_replace(path):
            # Removing a folder fails if code has put something new in it, and the folder then
            # stays.
            with contextlib.suppress(OSError):
                (os.rmdir if self._known.get(path) == _DIRECTORY else os.remove)(path)
        self._known.pop(path, None)


def _draft_for(path: bytes) -> bytes:
    return os.path.join(os.path.dirname(path), _DRAFT)
