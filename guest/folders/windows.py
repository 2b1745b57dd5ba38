"""What differs when the host is Windows, whose disk has `/projects` and the granted folders."""

import errno
import os
import re
import sys
from typing import Any

from . import grants

# `src/os/windows/paths.rs` has the same rules for delivered files.
_FAULTS = {
    r'[<>:"\\|?*\x00-\x1f]': 'Windows allows none of < > : " \\ | ? * in a name',
    r"[. ]$": "on Windows, a name cannot end with a dot or a space",
    r"(?i)^(con|prn|aux|nul|con(in|out)\$|(com|lpt)[0-9¹²³]) *(\.|$)": (
        "on Windows, that is a device's name"
    ),
}
# Each audit event that gives a file a name, with the position of that argument.
_NAMING = {"open": 0, "os.mkdir": 0, "os.rename": 1, "os.link": 1, "os.symlink": 1}
_NAMING |= {"sqlite3.connect": 0}


def fault_in_name(name: str) -> str | None:
    return next((fault for pattern, fault in _FAULTS.items() if re.search(pattern, name)), None)


def _check_new_name(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _NAMING or (event == "open" and not arguments[2] & os.O_CREAT):
        return
    if not isinstance(given := arguments[_NAMING[event]], str | bytes | os.PathLike):
        return
    path = os.fsdecode(given)
    if event == "sqlite3.connect" and path.startswith((":memory:", "file:")):
        return
    if grants.sandbox_spelling(path):
        # Linux would take the whole path for the name of a file in the working directory.
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    whole = os.path.abspath(path)
    if whole.startswith("/projects/") or grants.granted_folder_of(whole):
        for fault in filter(None, map(fault_in_name, whole.split("/"))):
            raise OSError(errno.EINVAL, f"The user's disk cannot hold this name: {fault}", path)


def refuse_impossible_names() -> None:
    """Makes creating a file that Windows cannot hold fail at once, and with the reason."""
    sys.addaudithook(_check_new_name)


def check_is_no_alias(path: str) -> None:
    """Raises if `path` may be a second name of a file, which the broker's rules would not know.

    On Windows, `GIT~1`, `.git.` and `.git::$INDEX_ALLOCATION` can all mean `.git`.
    """
    while grants.granted_folder_of(path):
        parent, name = os.path.split(path)
        is_short = re.search(r"~\d", name) and os.path.lexists(path)
        if fault_in_name(name) or (is_short and name not in os.listdir(parent)):
            raise OSError(errno.EINVAL, "it is not the file's own name")
        path = parent
