"""How a result says that there is another page, and which arguments ask for that page."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..results import ToolResult

KeyPath = tuple[str, ...]
Changes = dict[KeyPath, Any]

# The argument that makes an HTTP API's tool follow a `Link` header. Its value is a token from the
# host.
NEXT_PAGE = "_next_page"

# The usual names of paging arguments and fields, most specific first. They are compared in lower
# case and without separators.
PAGE_NUMBERS = ("page", "pagenumber", "pagenum", "pageno", "pageindex", "currentpage")
OFFSETS = ("offset", "skip", "startat", "startindex")
AFTER_AN_ID = ("startingafter", "afterid")
_CURSOR_ARGUMENTS = (
    *("cursor", "pagetoken", "nexttoken", "nextpagetoken", "nextcursor", "startcursor"),
    *("continuationtoken", "paginationtoken", "pagecursor", "after", "pageafter", "marker"),
)
_CURSOR_FIELDS = (
    *("nextcursor", "nextpagetoken", "nexttoken", "nextpagecursor", "nextcontinuationtoken"),
    *("nextmarker", "endcursor", "aftercursor", "nextpage", "nextoffset", "nextlink", "nexturl"),
    *("odatanextlink", "nextpageuri", "nextpageurl", "next", "continuationtoken", "after"),
    *("cursor", "pagetoken"),
)
_MORE_FIELDS = ("hasmore", "hasnextpage", "hasnext", "more", "istruncated")
_LAST_FIELDS = ("islast", "islastpage")
_ITEM_FIELDS = (
    *("items", "data", "results", "result", "records", "rows"),
    *("value", "values", "entries", "nodes", "edges", "hits"),
)
_DEEPEST_FIELD = 4


def plain(name: object) -> str:
    return re.sub("[^a-z0-9]", "", str(name).lower())


def is_paging_argument(name: object) -> bool:
    return plain(name) in ("nextpage", *PAGE_NUMBERS, *OFFSETS, *AFTER_AN_ID, *_CURSOR_ARGUMENTS)


def value_at(tree: Any, path: KeyPath) -> Any:
    for key in path:
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def changed(arguments: Mapping[str, Any], changes: Changes) -> dict[str, Any]:
    result = dict(arguments)
    for (name, *rest), value in changes.items():
        result[name] = changed(result.get(name) or {}, {tuple(rest): value}) if rest else value
    return result


def _fields(tree: object) -> Iterator[tuple[KeyPath, Any]]:
    """Yields the path and value of each member of nested dicts, outer ones first."""
    level: list[tuple[KeyPath, Any]] = [((), tree)]
    for _ in range(_DEEPEST_FIELD):
        dicts = [(path, value) for path, value in level if isinstance(value, dict)]
        level = [((*path, key), it) for path, value in dicts for key, it in value.items()]
        yield from level


def find_items(data: object) -> KeyPath | None:
    """Returns the path of a page's list of items, or `None` if it has none.

    The path is `()` if the page itself is the list, or is a single item.
    """
    if isinstance(data, list):
        return ()
    lists = [(path, value) for path, value in _fields(data) if isinstance(value, list)]
    outermost = {path: value for path, value in lists if len(path) == len(lists[0][0])}
    named = [path for path in outermost if plain(path[-1]) in _ITEM_FIELDS]
    if not named and isinstance(data, dict) and "id" in data and not find_cursor(data):
        return ()
    filled = [path for path, value in outermost.items() if value]
    candidates = named or filled or list(outermost)[:1]
    if len(candidates) > 1:
        names = " or ".join(f"items={'.'.join(path)!r}" for path in candidates)
        raise ValueError(f"a page has several lists, so say which to collect: {names}")
    return candidates[0] if candidates else None


def says_more(data: object) -> bool | None:
    """Returns whether a flag such as `has_more` promises another page, or `None` without one."""
    for path, value in _fields(data):
        if isinstance(value, bool) and plain(path[-1]) in _MORE_FIELDS + _LAST_FIELDS:
            return value == (plain(path[-1]) in _MORE_FIELDS)
    return None


def find_cursor(data: object) -> KeyPath | None:
    """Returns the path of the field that names the next page. The last page may lack it."""
    fields = [path for path, it in _fields(data) if not isinstance(it, (dict, list, bool))]
    if links := [path for path in fields if path[-2:] == ("next", "href")]:
        return links[0]
    return next(
        (path for name in _CURSOR_FIELDS for path in fields if plain(path[-1]) == name), None
    )


def link_token(result: ToolResult) -> str | None:
    token = value_at(dict(result), ("_meta", "mcp-bridge/http", "nextPage"))
    return token if isinstance(token, str) else None


class Parameters:
    """The schemas of a tool's arguments, and of the fields of dict arguments such as `body`."""

    def __init__(self, input_schema: Mapping[str, Any]) -> None:
        self.schemas: dict[KeyPath, Any] = {}
        self._add(input_schema, input_schema, ())

    def _add(self, root: Mapping[str, Any], schema: Any, path: KeyPath, depth: int = 0) -> None:
        if not isinstance(schema, dict) or depth > _DEEPEST_FIELD:
            return
        target = value_at(root, tuple(str(schema.get("$ref", "#/")).split("/")[1:]))
        for kind in (target, *schema.get("anyOf", ()), *schema.get("allOf", ())):
            self._add(root, kind, path, depth + 1)
        for name, part in schema.get("properties", {}).items():
            self.schemas.setdefault((*path, name), part)
            if not path:
                self._add(root, part, (name,), depth + 1)

    def named(self, *names: str) -> KeyPath | None:
        paths = sorted(self.schemas, key=len)
        return next((path for name in names for path in paths if plain(path[-1]) == name), None)

    def for_cursor(self, field: KeyPath, cursor: object) -> Changes:
        """Returns the arguments that pass on the `cursor` found at `field`, if any accept it."""
        if isinstance(cursor, str) and re.match(r"(https?://|/|\?)", cursor) and "?" in cursor:
            return self._for_address(cursor)
        name = plain(field[-1])
        numbers = PAGE_NUMBERS if isinstance(cursor, int) and name in ("next", "nextpage") else ()
        path = self.named(name.removeprefix("next"), name, *_CURSOR_ARGUMENTS, *numbers)
        return {path: cursor} if path else {}

    def _for_address(self, address: str) -> Changes:
        from urllib.parse import parse_qs, urlsplit  # slow to import, and seldom needed

        query = parse_qs(urlsplit(address).query).items()
        found = ((self.named(plain(name)), values) for name, values in query)
        return {path: values[0] if len(values) == 1 else values for path, values in found if path}
