"""The folders that this sandbox was started with, and hints for paths that code cannot reach."""

import json
import os
from typing import Any

from ..projects import pod_sync

_VARIABLE = "MCP_BRIDGE_FOLDERS"
_HOMES = ("/home", "/Users", "/mnt/c/Users")

# The host's description of the mounts, from `FolderMounts::variable`. Empty if nothing is granted.
mounts: dict[str, Any] = json.loads(os.environ.pop(_VARIABLE, "{}"))
is_on_windows = bool(os.environ.pop("MCP_BRIDGE_ON_WINDOWS", ""))
# The user's grants when the current run began, which may be more than this sandbox has mounted.
users_grants: list[dict[str, Any]] = []
# Whether the mounts are those approved for a workflow, which another grant would not change.
is_for_a_workflow = False


def granted() -> list[dict[str, Any]]:
    return [dict(each) for each in mounts.get("folders", [])]


def closed() -> list[str]:
    return [each["path"] for each in granted() if not os.access(each["path"], os.R_OK | os.X_OK)]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def granted_folder_of(path: str) -> dict[str, Any] | None:
    """Returns the innermost granted folder that holds `path`. The list is outermost first."""
    return next((it for it in mounts.get("access", [])[::-1] if is_within(path, it["path"])), None)


def is_gits_own(path: str) -> bool:
    """Whether `path` is one of git's own files, ignoring case as some file systems do."""
    folded = path.casefold()
    if ".git" in folded.split("/") and granted_folder_of(path):
        return True
    return any(is_within(folded, each.casefold()) for each in mounts["protected"])


def windows_spelling(path: str) -> str:
    drive, _, rest = path.removeprefix("/mnt/").partition("/")
    return f"{drive.upper()}:/{rest}".replace("/", "\\")


def sandbox_spelling(path: str) -> str | None:
    """Returns where a Windows path, such as `C:/Users`, would be here. Any other gives `None`."""
    if not (is_on_windows and path[:1].isalpha() and path[1:3] in (":\\", ":/")):
        return None
    spelt = os.path.normpath(f"/mnt/{path[0].lower()}/{path[3:]}".replace("\\", "/"))
    # Windows ignores case, but a mount has only one spelling.
    for folder in (each["path"] for each in [*granted(), *users_grants]):
        if is_within(spelt.lower(), folder.lower()):
            return f"{folder}{spelt[len(folder) :]}"
    return spelt


def _command(folder: str) -> str:
    import shlex

    if is_on_windows and folder.startswith("/mnt/"):
        return f'mcp-bridge folders add "{windows_spelling(folder)}"'
    home, rest = ("~/", folder[2:]) if folder.startswith("~/") else ("", folder)
    return f"mcp-bridge folders add {home}{shlex.quote(rest)}"


def _hint_if_granted_meanwhile(path: str, *, for_writing: bool = False) -> str | None:
    holders = [each for each in users_grants if is_within(path, each["path"])]
    holder = max(holders, key=lambda each: len(each["path"]), default=None)
    if not holder or (for_writing and not holder["write"]):
        return None
    return (
        f"the user has already granted {holder['path']}{' for writing' * for_writing}, but this "
        "session started without that; use a new `session`, or run `runtime.reset()`"
    )


def hint_for_missing(path: object) -> str | None:
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    if here := sandbox_spelling(os.fsdecode(path)):
        if granted_folder_of(here):
            return f"the sandbox is Linux, where that path is {here}"
        path = here
    path = os.path.normpath(os.fsdecode(path))
    parent = os.path.dirname(path)
    return _hint_for_outside(path, parent, parent if os.path.splitext(path)[1] else path)


def hint_for_missing_folder(folder: str) -> str | None:
    if sandbox_spelling(folder):
        return hint_for_missing(folder)
    return _hint_for_outside(folder + "/", folder, folder) if folder else None


def _hint_for_outside(path: str, parent: str, folder: str) -> str | None:
    """Returns a hint if `path`, missing from `parent`, is probably outside the sandbox.

    `folder` is the folder that the hint tells the user to grant.
    """
    paths = [each["path"] for each in granted()]
    # `os.path.expanduser` makes `/workspace/sales` of `~/sales`.
    top = path.removeprefix("/workspace/").partition("/")[0]
    is_expanded = path.startswith("/workspace/") and not os.path.lexists(f"/workspace/{top}")
    if paths and (
        path.startswith("~/") or (is_expanded and any(f"/{top}/" in f"{it}/" for it in paths))
    ):
        return f"`~` is not the user's home here; use the full path of {', '.join(paths[:5])}"
    if not path.startswith(("/", "~/")) or path.startswith(("/projects/", "/workspace/")):
        return None
    if not (granted_folder_of(path) or pod_sync.are_in_use or is_for_a_workflow) and (
        hint := _hint_if_granted_meanwhile(path)
    ):
        return hint
    # The ancestors of a granted folder exist in the sandbox, but without the user's other files.
    leads_to_one = any(is_within(each, parent) for each in paths) and parent != "/tmp"
    if granted_folder_of(path) or (os.path.isdir(parent) and not leads_to_one):
        return None
    if pod_sync.are_in_use:
        return "those files are outside the sandbox; reach them through an MCP tool"
    if is_for_a_workflow:
        return "those files are in no folder that this workflow was approved for"
    fix = f"run `{_command(folder)}`"
    if folder in ("~", "/", "/root") or os.path.dirname(folder) in _HOMES:
        fix = "move them out of the home folder's top, to a folder for `mcp-bridge folders add`"
    others = f". Granted now: {', '.join(paths[:5])}" if paths else ""
    return (
        "those files are outside the sandbox; reach them through an MCP tool, "
        f"or the user can {fix}{others}"
    )


def hint_for_read_only(path: object) -> str | None:
    if not isinstance(path, str) or not (holder := granted_folder_of(os.path.realpath(path))):
        return None
    if holder["write"]:
        # In a writable folder, the cause is git's files or a plan's block, which has its own note.
        is_gits = is_gits_own(os.path.realpath(path))
        return "git's own files stay read-only in a granted folder" if is_gits else None
    if not os.access("/projects", os.W_OK):
        return "the bridge runs with --read-only, so write to /workspace"
    if is_for_a_workflow:
        return "this workflow was approved only to read that folder"
    if hint := _hint_if_granted_meanwhile(os.path.realpath(path), for_writing=True):
        return hint
    return f"that folder is read-only; the user can run `{_command(holder['path'])} --write`"


def hint_for_denied(path: object) -> str | None:
    holder = isinstance(path, str | os.PathLike) and granted_folder_of(os.path.realpath(path))
    if holder and any(is_within(holder["path"], folder) for folder in mounts["exceptions"]):
        return "the user's grant leaves out some files in this folder; do not work around that"
    return None


def summary() -> str:
    """Returns the section of the sandbox manual that lists the granted folders."""
    lines = [f"- `{each['path']}`{'' if each['write'] else ' (read-only)'}\n" for each in granted()]
    return "".join(["\n## The user's folders\n", *lines]) if lines else ""
