"""Finds what a run changed in `/workspace`, which the host cannot see inside a container."""

import contextlib
import os
from collections.abc import Iterator
from itertools import islice

_MOST_FILES = 20_000
_MOST_CHANGES = 1000

_Stamp = tuple[int, int, int]


def _files() -> Iterator[tuple[str, _Stamp]]:
    directories = ["/workspace"]
    while directories:
        with contextlib.suppress(OSError), os.scandir(directories.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    directories.append(entry.path)
                else:
                    stat = entry.stat(follow_symlinks=False)
                    yield entry.path, (stat.st_size, stat.st_mtime_ns, stat.st_ino)


def _snapshot() -> dict[str, _Stamp]:
    # `/workspace` is usually an empty file system of its own, which one `statvfs` reveals.
    with contextlib.suppress(OSError):
        usage = os.statvfs("/workspace")
        if usage.f_files - usage.f_ffree == 1:
            return {}
    return dict(islice(_files(), _MOST_FILES))


class Workspace:
    def __init__(self) -> None:
        self._known = _snapshot()

    def take_changes(self) -> list[dict[str, object]]:
        before, self._known = self._known, _snapshot()
        if before == self._known:
            return []
        changes = [(path, "deleted", 0) for path in before.keys() - self._known.keys()]
        for path, stamp in self._known.items():
            if before.get(path) != stamp:
                changes.append((path, "modified" if path in before else "created", stamp[0]))
        return [
            {"path": os.fsencode(path)[:500].decode(errors="replace"), "kind": kind, "size": size}
            for path, kind, size in sorted(changes)[:_MOST_CHANGES]
        ]
