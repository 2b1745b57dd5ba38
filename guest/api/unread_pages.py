"""Adds a note to a run that read the first pages of an HTTP API's list, but not the last."""

import json
from collections.abc import Mapping
from typing import Any

from ..results import ToolResult
from .paging import is_paging_argument, link_token

_MOST_LISTS = 1000


class UnreadPages:
    def __init__(self) -> None:
        # Both are keyed by the tool and by its arguments other than paging, which identify a list.
        self._has_more: dict[tuple[str, str], bool] = {}
        self._items_read: dict[tuple[str, str], int] = {}

    def observe(self, tool: str, call: bytes, result: ToolResult) -> None:
        """Records whether more pages follow `result`. `call` is the encoded call that gave it."""
        if not result.is_http or result["isError"]:
            return
        headers = result.headers
        has_more, total = link_token(result) is not None, headers.get("x-total-count", "")
        counts = not has_more and total.isdecimal() and "link" not in headers
        if not (has_more or counts or any(tool == name for name, _ in self._has_more)):
            return
        key = _key(tool, json.loads(call)["arguments"])
        if counts and result.is_readable and isinstance(rows := result.data, list) and rows:
            self._items_read[key] = self._items_read.get(key, 0) + len(rows)
            has_more = self._items_read[key] < int(total)
        if key in self._has_more or len(self._has_more) < _MOST_LISTS:
            # Concurrent pages arrive in any order, so once the last page is seen, the list stays
            # complete.
            self._has_more[key] = has_more and self._has_more.get(key, True)

    def forget(self, tool: str, arguments: Mapping[str, Any]) -> None:
        self._has_more.pop(_key(tool, arguments), None)

    def notes(self) -> list[str]:
        tools = dict.fromkeys(tool for (tool, _), has_more in self._has_more.items() if has_more)
        return [
            f"{tool} has more pages than were read. `await runtime.all_pages(CALL)` returns the "
            "items of all, where CALL is the same call without `await`."
            for tool in tools
        ]


def _key(tool: str, arguments: Mapping[str, Any]) -> tuple[str, str]:
    fixed = sorted(item for item in arguments.items() if not is_paging_argument(item[0]))
    return tool, str(hash(repr(fixed)))
