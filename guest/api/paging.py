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
# These names are also used for times and opaque cursors, so the argument's schema must fit too.
POSSIBLE_OFFSETS = ("start", "from")
POSSIBLY_AFTER_AN_ID = ("after", "sinceid", "since")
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
_PROBLEM_FIELDS = ("errors", "warnings")
# Fields that describe a page. Their lists are its items only if it has no other list.
_SIDE_FIELDS = (
    *("links", "meta", "metadata", "responsemetadata", "paging", "pagination", "facets"),
    *_PROBLEM_FIELDS,
)
_TOTAL_FIELDS = (
    *("total", "totalcount", "totalresults", "totalitems", "totalsize", "totalelements"),
    *("totalentries", "totalrecords", "odatacount", "count"),
)
# How the host spells operators in the names of arguments (`OPERATORS` in `base/alias.rs`).
_OPERATORS = {
    **{"<=": "lte", ">=": "gte", "!=": "ne", "<>": "ne"},
    **{"<": "lt", ">": "gt", "=": "eq", "!": "not", "~": "like"},
}
_DEEPEST_FIELD = 4


def plain(name: object) -> str:
    return re.sub("[^a-z0-9]", "", str(name).lower())


def _plain_argument(name: str) -> str:
    """Like `plain`, but it keeps `DateSent>` and `DateSent_gt` apart from `DateSent`."""
    for operator, word in _OPERATORS.items():
        name = name.replace(operator, word)
    return plain(name)


def is_paging_argument(name: object) -> bool:
    positions = (*PAGE_NUMBERS, *OFFSETS, *POSSIBLE_OFFSETS, *AFTER_AN_ID, *POSSIBLY_AFTER_AN_ID)
    return plain(name) in positions or plain(name).endswith(("nextpage", *_CURSOR_ARGUMENTS))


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
    lists = _lists_that_may_be_items(data)
    filled = [path for path, value in lists.items() if value]
    if empty := next((it for it in lists if _names_items(it) and not lists[it]), None):
        # A list beside or below an empty `items` is usually about the page, such as its columns.
        filled = [
            path
            for path in filled
            if len(path) < len(empty)
            or _names_items(path)
            or (path[0] != empty[0] and _names_items(path[:1]))
        ]
    paths = filled or ([empty] if empty else list(lists)[:1])
    outermost = [path for path in paths if len(path) == len(paths[0])]
    named = [path for path in outermost if _names_items(path)]
    if not named and isinstance(data, dict) and "id" in data and not find_cursor(data):
        return ()
    candidates = named or outermost
    options = " or ".join(f"items={'.'.join(path)!r}" for path in candidates)
    if len(candidates) > 1:
        raise ValueError(f"a page has several lists, so say which to collect: {options}")
    if filled and plain(candidates[0][-1]) in _PROBLEM_FIELDS:
        problems = repr(lists[candidates[0]])[:300]
        raise ValueError(f"a page has only problems; to collect them, pass {options}: {problems}")
    return candidates[0] if candidates else None


def _names_items(path: KeyPath) -> bool:
    return plain(path[-1]) in _ITEM_FIELDS


def _lists_that_may_be_items(data: object) -> dict[KeyPath, list[Any]]:
    lists = {path: value for path, value in _fields(data) if isinstance(value, list)}
    is_aside = {path: any(plain(key) in _SIDE_FIELDS for key in path) for path in lists}
    return {path: value for path, value in lists.items() if not is_aside[path]} or lists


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


def stated_total(result: ToolResult, envelope: Mapping[str, Any]) -> int | None:
    """Returns how many items a page says that the whole list has, if it does say."""
    headers = result.headers if result.is_http else {}
    if (header := headers.get("x-total-count") or headers.get("x-total", "")).isdecimal():
        return int(header)
    numbers = [(plain(path[-1]), it) for path, it in _fields(envelope) if type(it) is int]
    return next((it for name in _TOTAL_FIELDS for key, it in numbers if key == name), None)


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
        return next(
            (path for name in names for path in paths if _plain_argument(path[-1]) == name), None
        )

    def as_declared(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Renames arguments such as `DateSent_gt` to the schema's names, which changes use too."""
        declared = [path[0] for path in self.schemas if len(path) == 1]

        def renamed(name: str) -> str:
            alike = [it for it in declared if _plain_argument(it) == _plain_argument(name)]
            return alike[0] if len(alike) == 1 and alike[0] not in arguments else name

        return {renamed(name): value for name, value in arguments.items()}

    def fitting(self, names: tuple[str, ...], types: set[str]) -> KeyPath | None:
        """Like `named`, if the argument takes one of `types` and is no time or opaque cursor."""
        if not (path := self.named(*names)) or not isinstance(schema := self.schemas[path], dict):
            return path
        kinds = [it for it in (schema, *schema.get("anyOf", ())) if isinstance(it, dict)]
        declared = set(re.findall(r"\w+", str([it.get("type", []) for it in kinds])))
        about = " ".join(str(it.get(key)) for it in kinds for key in ("format", "description"))
        if re.search(r"\b(date|time|epoch|cursor)", about.lower()):
            return None
        return path if not declared or declared & types else None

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
        found = ((self._in_query(name), values) for name, values in query)
        return {path: values[0] if len(values) == 1 else values for path, values in found if path}

    def _in_query(self, name: str) -> KeyPath | None:
        # The host adds `_query` to a name that a parameter of the path has taken.
        exact = (path for path in ((f"{name}_query",), (name,)) if path in self.schemas)
        return next(exact, None) or self.named(_plain_argument(name))
