"""The files that a grant leaves out, which code can neither open nor change by any name."""

import contextlib
import errno
import os
import re
import time
import unicodedata
from collections.abc import Iterator

from . import grants
from .grants import is_within

# File times come from a coarser clock than `time.time`.
_CLOCK_TOLERANCE = 0.02


def _entries_below(directory: str) -> Iterator[os.DirEntry[str]]:
    ahead = [directory]
    while ahead:
        with contextlib.suppress(OSError), os.scandir(ahead.pop()) as entries:
            for entry in entries:
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    ahead.append(entry.path)


def _folded(path: str) -> str:
    """Returns one spelling for all that a file system which ignores case takes for the same."""
    if not path.isascii():
        path = unicodedata.normalize("NFKC", path)
    return path.casefold()


def _refuse() -> OSError:
    return OSError(errno.EACCES, "the grant leaves it out")


class Exceptions:
    def __init__(self) -> None:
        self._patterns = {
            folder: re.compile("|".join(expressions).encode(), re.IGNORECASE | re.DOTALL)
            for folder, expressions in grants.mounts["exceptions"].items()
        }
        self._folded_folders = {folder: _folded(folder) for folder in self._patterns}
        # What left-out links lead to, and the device and inode of each left-out file. Those with
        # one name are included, since a virtual machine may learn late that they have another.
        self._targets: set[str] = set()
        self._inodes: set[tuple[int, int]] = set()
        self._searched_at: float | None = None

    def is_named(self, path: str) -> bool:
        """Whether a pattern matches `path`, or a directory above it."""
        # `/proc` adds this to the path of a file that has lost its name.
        names = path.removesuffix(" (deleted)").split("/")
        for folder, pattern in self._patterns.items():
            depth = folder.count("/") + 1
            if _folded("/".join(names[:depth])) == self._folded_folders[folder]:
                for end in range(depth + 1, len(names) + 1):
                    rest = "/".join(names[depth:end])
                    if any(pattern.match(os.fsencode(it)) for it in {rest, _folded(rest)}):
                        return True
        return False

    def _search(self) -> None:
        """Finds the other names that left-out files have."""
        self._searched_at, self._inodes = time.time(), set()
        for entry in (entry for folder in self._patterns for entry in _entries_below(folder)):
            if self.is_named(entry.path):
                if entry.is_symlink() and grants.granted_folder_of(os.path.realpath(entry.path)):
                    self._targets.add(_folded(os.path.realpath(entry.path)))
                with contextlib.suppress(OSError):
                    if entry.is_file() and (found := entry.stat()):
                        self._inodes.add((found.st_dev, found.st_ino))

    def _is_left_out(self, path: str) -> bool:
        if self._searched_at is None:
            self._search()
        path = path.removesuffix(" (deleted)")
        return self.is_named(path) or any(is_within(_folded(path), it) for it in self._targets)

    def check_name(self, path: str) -> None:
        if self._is_left_out(path):
            raise _refuse()

    def check_file(self, path: str, found: os.stat_result) -> None:
        self.check_name(path)
        if found.st_nlink > 1:
            # A new hard link changes the file's `ctime`.
            if found.st_ctime + _CLOCK_TOLERANCE >= (self._searched_at or 0):
                self._search()
            if (found.st_dev, found.st_ino) in self._inodes:
                raise _refuse()

    def check_move(self, old: str, new: str) -> None:
        """Raises if moving a directory would take a file in it out of the patterns' reach."""
        if os.path.islink(old) or not os.path.isdir(old):
            return
        if any(is_within(target, _folded(old)) for target in self._targets):
            raise _refuse()
        for entry in _entries_below(old):
            if self.is_named(entry.path) and not self.is_named(new + entry.path[len(old) :]):
                raise _refuse()
            if entry.is_dir(follow_symlinks=False) and not _can_be_listed(entry.path):
                raise _refuse()
        if not _can_be_listed(old):
            raise _refuse()

    def check_mode(self, path: str, mode: int) -> None:
        """Raises if a directory would be closed to the search for left-out files' other names."""
        closes = mode & 0o500 != 0o500 and os.path.isdir(path)
        if closes and any(self.is_named(entry.path) for entry in _entries_below(path)):
            raise _refuse()


def _can_be_listed(directory: str) -> bool:
    return os.access(directory, os.R_OK | os.X_OK)
