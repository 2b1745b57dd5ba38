"""`runtime.undo`, which takes back what a run has changed in the granted folders."""

import os
from typing import Any

from ..channel import query_sync
from ..errors import MCPError
from ..ownership import current_owner


class UndoReport(dict[str, Any]):
    """It prints as a summary, since it can list thousands of paths."""

    def __repr__(self) -> str:
        return f"<{len(self['restored'])} restored, {len(self['left_alone'])} left alone>"


def _absolute(path: "str | os.PathLike[str]") -> str:
    """Resolves the links on the way to a path, but not its last name, which may have changed."""
    parent, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(parent), name)


def undo(run: str, *paths: "str | os.PathLike[str]") -> UndoReport:
    """Takes back a run's changes in the granted folders, or only those at `paths`.

    The result lists what was `restored`, and what was `left_alone` because it has changed since.
    Its `undo` is the ID with which this can be taken back in turn.
    """
    if not isinstance(run, str):
        raise TypeError('give the run\'s ID as a str, as in undo("4f4e9af53390")')
    owner = current_owner()
    if owner.block_of_writes():
        raise MCPError("a plan's block changes no files\nhint: call runtime.undo() outside it")
    return UndoReport(query_sync("undo", id=run, paths=[*map(_absolute, paths)], run=owner.run))
