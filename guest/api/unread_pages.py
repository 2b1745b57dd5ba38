"""Adds a note to a run that read the first pages of a list, but not the last."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ..results import ToolResult
from .paging import is_paging_argument, link_token

_MOST_LISTS = 1000
# Paging fields come before or after a page's items, so only this much of each end of a result is
# searched for them. That keeps every call cheap, and parses nothing.
_END_BYTES = 4096
# These match in lower case. The quotes are escaped if the JSON is inside a text block.
_COLON = rb"""\\?["'] ?: ?"""
_MORE_FLAG = rb"has_?(?:more|next|next_?page)%s(true|false)" % _COLON
_NEXT_PAGE = (
    rb"""next(?:_?(?:page|cursor|token|link|ur[il]|offset|marker)){1,2}%s(?:[1-9]|\\?["'][^"'\\])"""
    rb"""|next%s\\?"(?:http|/)[^"?]*\?"""
) % (_COLON, _COLON)


class UnreadPages:
    def __init__(self) -> None:
        # Both are keyed by the tool and by its arguments other than paging, which identify a list.
        self._has_more: dict[tuple[str, str], bool] = {}
        self._items_read: dict[tuple[str, str], int] = {}

    def observe(self, tool: str, call: bytes, answer: bytes, result: ToolResult) -> None:
        """Records whether more pages follow `result`, which was decoded from `answer` to `call`."""
        is_http, has_more = result.is_http, _announces_a_page(answer)
        if not (is_http or has_more or self._has_more):
            return
        headers = result.headers if is_http else {}
        has_more = has_more or link_token(result) is not None
        total = headers.get("x-total-count", "")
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


def _announces_a_page(answer: bytes) -> bool:
    """Whether an encoded result has a flag such as `has_more`, or else a `nextCursor`."""
    is_short = len(answer) <= 2 * _END_BYTES
    ends = (answer if is_short else answer[:_END_BYTES] + answer[-_END_BYTES:]).lower()
    if b"has" in ends and (flags := re.findall(_MORE_FLAG, ends)):
        return b"true" in flags
    return b"next" in ends and re.search(_NEXT_PAGE, ends) is not None


def _without_paging(arguments: Mapping[str, Any]) -> list[tuple[str, Any]]:
    fixed = (
        (name, _without_paging(value) if isinstance(value, dict) else value)
        for name, value in sorted(arguments.items())
        if not is_paging_argument(name)
    )
    return [(name, value) for name, value in fixed if value not in (None, [])]


def _key(tool: str, arguments: Mapping[str, Any]) -> tuple[str, str]:
    return tool, str(hash(repr(_without_paging(arguments))))
