"""Adds a note when `glob` or `os.walk` searches a folder that is not granted.

They find nothing there and raise nothing, so the note carries the hint that `open` would give.
"""

import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Callable
from typing import Any

from ..api.calls import current_run
from . import grants

# Libraries search many places that need not exist, so only the code's own searches get a note.
_OWN_CODE = ("<", "/projects/", "/workspace/")


def _note_if_outside(path: str) -> None:
    if grants.sandbox_spelling(path):
        path = path.replace("\\", "/")
    parts = os.path.normpath(path).split("/")
    folder = "/".join(itertools.takewhile(lambda part: not set(part) & set("*?["), parts))
    if os.path.lexists(folder) and not os.path.isdir(folder):
        return
    if hint := grants.hint_for_missing_folder(folder):
        note = f"The search of {folder} could not see the user's files: {hint}."
        if note not in current_run.notes:
            current_run.notes.append(note)


def _watch(owner: Any, name: str, searched: Callable[..., Any]) -> None:
    """Wraps the function `name` of `owner` to add the note.

    `searched` takes the function's arguments, and returns the path or pattern that it lists.
    """
    if not (function := getattr(owner, name, None)):
        return

    @functools.wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        caller = sys._getframe(1).f_code.co_filename
        if caller.startswith(_OWN_CODE) and not caller.startswith("<frozen "):
            # Ignore bad arguments here, so that the wrapped function reports them as usual.
            with contextlib.suppress(TypeError, ValueError):
                _note_if_outside(os.fsdecode(searched(*arguments, **options)))
        return function(*arguments, **options)

    setattr(owner, name, wrapper)


def watch_os(module: Any) -> None:
    _watch(module, "walk", lambda top, *_, **__: top)


def watch_glob(module: Any) -> None:
    def searched(pathname: Any, *, root_dir: Any = None, **_: object) -> str:
        return os.path.join(os.fsdecode(root_dir or ""), os.fsdecode(pathname))

    for name in ("glob", "iglob"):
        _watch(module, name, searched)


def watch_pathlib(module: Any) -> None:
    _watch(module.Path, "glob", lambda path, pattern, **_: path / pattern)
    for name in ("rglob", "walk"):
        _watch(module.Path, name, lambda path, *_, **__: path)
