"""`runtime.all_pages()`: repeats a call for each page of its list."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from ..channel import query_async
from ..errors import MCPError, ToolError
from ..results import ToolResult
from . import paging
from .calls import ToolCall, current_run
from .paging import Changes, KeyPath, Parameters, value_at

_MOST_PAGES = 1000
_PAGING_OPTIONS = 'cursor=("field.in.result", "argument") or page="argument"'
# The statuses with which some HTTP APIs answer a page number past the end of the list.
_PAST_THE_END = (404, 416)
# An argument such as `start` that is at least this large holds a time, not an offset.
_LEAST_TIMESTAMP = 10**9


def _path(dotted: str | None) -> KeyPath | None:
    return None if dotted is None else tuple(dotted.split("."))


class _Paginator:
    """Finds each page's items, and the arguments for the page after it."""

    def __init__(
        self,
        parameters: Parameters,
        items: str | None,
        cursor: tuple[str, str] | None,
        page: str | None,
    ) -> None:
        self._parameters = parameters
        self._items = _path(items)
        self._cursor, self._page = cursor, _path(page)
        self._is_first = True
        # Whether the server has named a next page. After that, a page that names none is the last.
        self.has_named_next_page = False
        # Whether the next call asks for page 1 in case the first call gave page 0. If it did not,
        # page 1 repeats the first result, which must not end the paging.
        self.tests_page_one = False
        # The number of items that the latest page says the list has.
        self.total: int | None = None
        # Why the list may go on past the point at which the paging ended.
        self.doubt: str | None = None

    def items_of(self, data: Any) -> list[Any]:
        path = paging.find_items(data) if self._items is None else self._items
        found = value_at(data, path or ())
        # An empty list may be a wrong guess, so the next page is searched afresh.
        if found:
            self._items = path
        if path is None and (paging.find_cursor(data) or paging.says_more(data) is not None):
            return []
        if path and self._is_first and not isinstance(found, list):
            raise ValueError(f"the first page has no list at {'.'.join(path)!r}")
        self._is_first = False
        # From a server that sends one text block for each item, a page of one item arrives as a
        # dict.
        return found if isinstance(found, list) else [found] if found else []

    def next_after(
        self, result: ToolResult, data: Any, items: list[Any], arguments: Mapping[str, Any]
    ) -> Changes | None:
        """Returns the changes to the arguments that ask for the next page, or `None` if none."""
        self.tests_page_one = False
        envelope = dict(data) if isinstance(data, dict) and self._items != () else {}
        # MCP's own `nextCursor` is a member of the result, outside the tool's data.
        envelope.update((key, it) for key, it in dict.items(result) if key == "nextCursor")
        has_more = paging.says_more(envelope)
        self.total = paging.stated_total(result, envelope) or self.total
        if has_more is False:
            return None
        if self._cursor:
            self.has_named_next_page = True
            cursor = value_at(envelope, tuple(self._cursor[0].split(".")))
            return None if cursor in (None, "") else {tuple(self._cursor[1].split(".")): cursor}
        if self._page:
            return self._by_number(self._page, arguments) if items else None
        if token := paging.link_token(result):
            self.has_named_next_page = True
            return {(paging.NEXT_PAGE,): token}
        field = paging.find_cursor(envelope)
        cursor = value_at(envelope, field) if field else None
        if field and cursor not in (None, "", 0):
            if changes := self._parameters.for_cursor(field, cursor):
                self.has_named_next_page = True
                return changes
            has_more = True
        elif self.has_named_next_page or (field and not has_more):
            return None
        return self._by_position(items, arguments, bool(has_more))

    def _by_position(
        self, items: list[Any], arguments: Mapping[str, Any], has_more: bool
    ) -> Changes | None:
        named = self._parameters.named
        if items and (page := named(*paging.PAGE_NUMBERS)):
            return self._by_number(page, arguments)
        if items and (offset := named(*paging.OFFSETS) or self._possible_offset(arguments)):
            return {offset: (self._number(offset, arguments) or 0) + len(items)}
        if items and (changes := self._after_last_id(items)):
            return changes
        if has_more:
            raise MCPError(
                "the result has more pages, but no argument seems to choose one\n"
                f"hint: pass {_PAGING_OPTIONS}"
            )
        if items:
            self.doubt = f"showed no way to ask for another page, such as {_PAGING_OPTIONS}"
        return None

    def _possible_offset(self, arguments: Mapping[str, Any]) -> KeyPath | None:
        path = self._parameters.fitting(paging.POSSIBLE_OFFSETS, {"integer", "number"})
        given = value_at(arguments, path) if path else None
        return path if given is None or (type(given) is int and given < _LEAST_TIMESTAMP) else None

    def _after_last_id(self, items: list[Any]) -> Changes | None:
        first, last = (value_at(item, ("id",)) for item in (items[0], items[-1]))
        if last is None:
            return None
        if after := self._parameters.named(*paging.AFTER_AN_ID):
            return {after: last}
        is_numeric = str(first).isdecimal() and str(last).isdecimal()
        # If the newest item comes first, what comes after the last ID is this same page.
        if is_numeric and int(first) > int(last):
            return None
        types = {"string", "integer", "number"} if is_numeric else {"string"}
        after = self._parameters.fitting(paging.POSSIBLY_AFTER_AN_ID, types)
        return {after: last} if after else None

    def _number(self, path: KeyPath, arguments: Mapping[str, Any]) -> int | None:
        given, default = (
            value_at(arguments, path),
            value_at(self._parameters.schemas.get(path), ("default",)),
        )
        with contextlib.suppress(TypeError, ValueError):
            return int(default if given is None else given)
        return None

    def _by_number(self, path: KeyPath, arguments: Mapping[str, Any]) -> Changes:
        number = self._number(path, arguments)
        # Some servers count pages from 0 without saying so, while others treat 0 and 1 alike.
        self.tests_page_one = not number
        return {path: (number or 0) + 1}


async def all_pages(
    call: ToolCall,
    *,
    max_pages: int | None = None,
    items: str | None = None,
    cursor: tuple[str, str] | None = None,
    page: str | None = None,
) -> list[Any]:
    """The items of every page: `await runtime.all_pages(mcp_github.list_issues(repo="a/b"))`.

    It follows a `Link` header, a cursor, a page number or an offset, and stops on a page that
    repeats. For unusual names, give the list's field as `items="data.rows"`, and either
    `cursor=("field.in.result", "argument")` or `page="argument"`. With `max_pages` it stops there;
    without, it raises after 1,000 pages.
    """
    if not isinstance(call, ToolCall) or call.has_started:
        raise TypeError("give a call without its `await`, as in all_pages(mcp_x.list_y(limit=100))")
    server, tool, arguments = call.take_over()
    if max_pages is not None and (not isinstance(max_pages, int) or max_pages < 1):
        raise ValueError("max_pages must be 1 or more")
    if cursor is not None and (isinstance(cursor, str) or len(cursor) != 2):
        raise TypeError('cursor must be a pair, such as ("meta.next", "after")')
    name = f"{server}.{tool}"
    schema = await query_async("input_schema", server=server, tool=tool)
    parameters = Parameters(schema)
    # The caller's own `cursor` and `page` name their argument as the call does.
    if not (cursor or page):
        arguments = parameters.as_declared(arguments)
    walk = _Paginator(parameters, items, cursor, page)
    collected: list[Any] = []
    seen: set[int] = set()
    pages = 0
    while True:
        try:
            result = await call.repeated(arguments)
        except ToolError as error:
            is_a_guess = seen and not walk.has_named_next_page and error.result.is_http
            if is_a_guess and error.result.status in _PAST_THE_END:
                break
            raise
        current_run.unread_pages.forget(name, arguments)
        data = result.json() if result.text or result.data else []
        found = walk.items_of(data)
        # Several empty pages can lie between full ones, so an empty page counts as a repeat only if
        # its links and cursor repeat too.
        link = result.headers.get("link") if result.is_http else None
        content = hash(
            json.dumps(found or [data, link, dict.get(result, "nextCursor")], default=repr)
        )
        if content not in seen:
            collected += found
            pages += 1
        elif not walk.tests_page_one:
            # Many servers repeat their last page for any later number, but a repeat of the first
            # page can mean that the guessed argument was ignored.
            if found and (walk.has_named_next_page or pages == 1):
                walk.doubt = "repeated a page"
            break
        seen.add(content)
        if (changes := walk.next_after(result, data, found, arguments)) is None:
            break
        if pages == max_pages:
            current_run.notes.append(f"{name} may have more than the {max_pages} page(s) read.")
            return collected
        if max_pages is None and pages == _MOST_PAGES:
            hint = "ask for larger pages or fewer items, or pass max_pages"
            raise MCPError(f"{name} has more than {_MOST_PAGES} pages\nhint: {hint}")
        arguments = paging.changed(arguments, changes)
    if walk.total is not None and walk.total > len(collected):
        current_run.notes.append(
            f"{name} states a total of {walk.total}, but only {len(collected)} item(s) were read."
        )
    elif walk.doubt and (walk.total is None or walk.has_named_next_page):
        current_run.notes.append(f"{name} {walk.doubt}, so its list may be incomplete.")
    return collected
