"""Values that outlast the session, one JSON file for each key."""

import json
import os
import re
import sys
import time
from collections.abc import Callable
from typing import Any

from ..encoding import encode
from ..errors import MCPError
from ..folders import grants
from ..projects.storage import DirectoryLock, follow_links, refresh_before_read, write_atomically

__all__ = [
    "delete_memory",
    "get_memory_info",
    "list_memories",
    "load_memory",
    "memory_exists",
    "save_memory",
    "update_memory",
]

_DIRECTORY = "/projects/memory"
_lock = DirectoryLock(_DIRECTORY)

Record = dict[str, Any]


def _read(path: str) -> Record | None:
    try:
        with open(path, "rb") as file:
            record = json.load(file)
        if not (isinstance(record, dict) and "key" in record and "value" in record):
            raise ValueError("it has no key or no value")
    except FileNotFoundError:
        if os.path.islink(path) or os.path.islink(_DIRECTORY):
            follow_links(path)
        return None
    except (ValueError, RecursionError) as error:
        raise MCPError(f"the memory file {path} is corrupt ({error}): mend or remove it") from None
    return record


def _find(key: str) -> tuple[str, Record | None]:
    """Returns the path of the file for `key`, and its record if there is one.

    Different keys can map to the same file name. The first key keeps that name, and the others get
    a name with `~` and a hash, which cannot clash because `~` is never in a plain name.
    """
    import hashlib

    if not isinstance(key, str) or not key.strip():
        raise ValueError(f"a memory key must be a string that is not blank, not {key!r}")
    name = re.sub(r"[^A-Za-z0-9_-]", "_", key.strip())[:100]
    digest = hashlib.sha256(key.encode("utf-8", "surrogatepass")).hexdigest()[:32]
    plain, hashed = f"{_DIRECTORY}/{name}.json", f"{_DIRECTORY}/{name}~{digest}.json"
    if record := _read(hashed):
        return hashed, record
    if grants.is_on_windows:
        from ..folders.windows import fault_in_name

        if fault_in_name(name):
            return hashed, None
    record = _read(plain)
    return (plain, record) if record is None or record["key"] == key else (hashed, None)


def _write(key: str, value: Any, metadata: Any) -> None:
    path, previous = _find(key)
    now = time.time()
    record = {"key": key, "value": value, "metadata": metadata or {}}
    times = {"created_at": (previous or {}).get("created_at", now), "updated_at": now}
    write_atomically(path, encode(record | times))


def save_memory(key: str, value: Any, *, metadata: Record | None = None) -> None:
    """Stores `value` as JSON under `key`, for every later session."""
    with _lock:
        _write(key, value, metadata)


def load_memory(key: str, *, default: Any = None) -> Any:
    """The value stored under `key`, or `default`."""
    record = get_memory_info(key)
    return default if record is None else record["value"]


def update_memory(key: str, fn: Callable[[Any], Any]) -> Any:
    """Stores and returns `fn(value)`, with no other write in between. A new key gives `None`."""
    with _lock:
        record = get_memory_info(key) or {}
        value = fn(record.get("value"))
        _write(key, value, record.get("metadata"))
    return value


def delete_memory(key: str) -> bool:
    """Removes `key`, and returns whether it was there."""
    with _lock:
        path, record = _find(key)
        if record:
            _lock.remove(path)
    return record is not None


def memory_exists(key: str) -> bool:
    """Whether anything is stored under `key`."""
    return get_memory_info(key) is not None


def get_memory_info(key: str) -> Record | None:
    """The stored `{key, value, metadata, created_at, updated_at}`, or `None`."""
    refresh_before_read()
    return _find(key)[1]


def list_memories() -> list[Record]:
    """Every stored object without its `value`. A corrupt file is named on stderr."""
    refresh_before_read()
    records = []
    names = os.listdir(_DIRECTORY) if os.path.isdir(_DIRECTORY) else []
    for name in sorted(name for name in names if name.endswith(".json")):
        try:
            if record := _read(f"{_DIRECTORY}/{name}"):
                del record["value"]
                records.append(record)
        except (MCPError, OSError) as error:
            print(error, file=sys.stderr)
    return records
