"""Tool results: plain dicts, with shortcuts to what is usually wanted.

This module's name is stored in any result that code has pickled, so it must not move.
"""

import ast
import binascii
import contextlib
import json
from collections.abc import Callable
from typing import Any, NoReturn

from .errors import MCPError


class _BinaryBlock(dict[str, Any]):
    """Content that prints without its base64, which would cost thousands of tokens."""

    def __repr__(self) -> str:
        shown = dict(self)
        for key in ("data", "blob"):
            if isinstance(encoded := shown.get(key), str):
                shown[key] = f"<{len(encoded) * 3 // 4} bytes; display(result) shows images>"
        return repr(shown)


def _hide_binary(value: Any) -> Any:
    if isinstance(value, list):
        return [_hide_binary(item) for item in value]
    if not isinstance(value, dict):
        return value
    members = {key: _hide_binary(member) for key, member in value.items()}
    is_binary = "blob" in value or ("data" in value and "mimeType" in value)
    return _BinaryBlock(members) if is_binary else members


def _text_of(block: Any) -> str | None:
    text = block.get("text") if isinstance(block, dict) else None
    return text if isinstance(text, str) else None


def _parse_blocks(texts: list[str], parse: Callable[[str], Any]) -> Any:
    """Parses `texts` joined as one value or, failing that, each on its own into a list."""
    try:
        return parse("\n".join(texts))
    except ValueError:
        if len(texts) < 2:
            raise
    return [parse(text) for text in texts]


def _parse_json_or_literal(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(text)
    # Accept only literals that `repr` could have written. `literal_eval` would also accept prose
    # such as "1, 2" or "...".
    if (source := text.strip()).startswith(tuple("[{('\"")) or source in ("None", "True", "False"):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(source)
    raise ValueError(
        f"the result is neither JSON nor a Python literal, so use `.text`: {text[:80]!r}"
    )


class _Headers(dict[str, str]):
    """HTTP headers. Names are stored in lower case, and lookups ignore case."""

    def __getitem__(self, name: str) -> str:
        return super().__getitem__(name.lower())

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())

    def get(self, name: str, default: Any = None, /) -> Any:
        return super().get(name.lower(), default)


class ToolResult(dict[str, Any]):
    """The MCP result as the server sent it. A key that it lacks is looked up in `.data`."""

    _BLOCKS = "content"
    # Set on the result of a call. It says whether the tool declares JSON or has returned JSON
    # before.
    tool_gives_json: Callable[[], bool] | None = None

    def __init__(self, result: Any = ()) -> None:
        super().__init__(result)
        blocks = super().get(self._BLOCKS)
        # Walking a large result is slow, so do it only if some block is not text. Then walk all of
        # it, because servers repeat images in their structured content.
        if isinstance(blocks, list) and not all("text" in b for b in blocks if isinstance(b, dict)):
            self.update(_hide_binary(self))
        elif self.is_http and self._http("body"):
            self["_meta"] = _hide_binary(self["_meta"])

    def _fallback_members(self, key: object) -> dict[Any, Any]:
        """Returns the dict in which to look for a key that the result itself lacks."""
        if key in (self._BLOCKS, "isError", "structuredContent", "_meta") or not self.is_readable:
            return {}
        return data if isinstance(data := self.data, dict) else {}

    def __missing__(self, key: str) -> Any:
        # MCP lets servers omit `isError` and the list of content, so supply their defaults.
        if key == "isError":
            return False
        if key == self._BLOCKS:
            return []
        if key in (members := self._fallback_members(key)):
            return members[key]
        raise KeyError(f"{key!r} is not in the MCP result; the tool's own value is in `.data`")

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self._fallback_members(key)

    def get(self, key: str, default: Any = None, /) -> Any:
        if super().__contains__(key):
            return self[key]
        return self._fallback_members(key).get(key, default)

    def _texts(self, *, own: bool = True, embedded: bool = True) -> list[str]:
        if not self.is_readable:
            raise ValueError(_not_text(self))
        parts = []
        for block in self[self._BLOCKS] or ():
            if own:
                parts.append(block)
            if embedded and isinstance(block, dict):
                parts.append(block.get("resource"))
        return [text for part in parts if (text := _text_of(part)) is not None]

    @property
    def text(self) -> str:
        """The text of its blocks and embedded resources, joined by newlines."""
        return "\n".join(self._texts())

    @property
    def data(self) -> Any:
        """`structuredContent`, else the text as JSON (a list, if each block is), else the text."""
        if (structured := super().get("structuredContent")) is not None:
            return structured
        try:
            return _parse_blocks(self._texts(embedded=False) or self._texts(), json.loads)
        except ValueError:
            return self.text

    @property
    def content_bytes(self) -> bytes:
        """An HTTP reply's body. Otherwise its first binary block, or else its text in UTF-8."""
        if self.is_http and (exact := self._http("body")):
            return binascii.a2b_base64(exact["blob"])
        for block in attachments(self):
            holder = block.get("resource") or block
            if isinstance(encoded := holder.get("blob", holder.get("data")), str):
                return binascii.a2b_base64(encoded)
        return self.text.encode()

    @property
    def is_http(self) -> bool:
        meta = super().get("_meta")
        return isinstance(meta, dict) and isinstance(meta.get("mcp-bridge/http"), dict)

    @property
    def is_readable(self) -> bool:
        """False for an HTTP reply that is not text, whose `.text` and `.data` raise."""
        return not (self.is_http and self._http("notText"))

    def _http(self, part: str) -> Any:
        try:
            return self["_meta"]["mcp-bridge/http"].get(part)
        except (KeyError, TypeError, AttributeError):
            raise AttributeError(
                f"only the result of an HTTP API has `.{part}`; the tool's own value is in `.data`"
            ) from None

    @property
    def status(self) -> int:
        return int(self._http("status"))

    @property
    def headers(self) -> dict[str, str]:
        return _Headers(self._http("headers"))

    def _unwrapped(self) -> Any:
        """Returns `.data` without the object that SDKs wrap around any other kind of value."""
        data = self.data
        if not (isinstance(data, dict) and list(data) in (["result"], ["content"])):
            return data
        # If the text holds the same object, the tool itself returned it, and it is no wrapper.
        with contextlib.suppress(ValueError):
            if json.loads(self.text) == data:
                return data
        return next(iter(data.values()))

    def json(self) -> Any:
        """The tool's value, however it was packed. Raises `ValueError` if it is only prose."""
        if super().get("structuredContent") is not None:
            value = self._unwrapped()
            return _parse_json_or_literal(value) if isinstance(value, str) else value
        # Servers often send a file as an embedded resource, after a line of prose about it.
        embedded = self._texts(own=False)
        try:
            return _parse_blocks(self._texts(embedded=False), _parse_json_or_literal)
        except ValueError:
            if not embedded:
                raise
        return _parse_blocks(embedded, _parse_json_or_literal)

    @property
    def rows(self) -> list[Any]:
        """`.json()` as a list, whether the tool gave no item, one or many.

        Prose gives one row for each block, unless it is a failure or the tool usually gives JSON.
        """
        try:
            value = self.json()
        except ValueError:
            texts = [text for text in self._texts() if text]
            if texts or super().get("structuredContent") is not None:
                self._refuse_prose_as_rows()
            return texts
        # Some servers encode every result as JSON, so their errors arrive as quoted prose.
        if value and isinstance(value, str):
            self._refuse_prose_as_rows()
        return [] if value is None else value if isinstance(value, list) else [value]

    def _refuse_prose_as_rows(self) -> None:
        if self["isError"] or (self.tool_gives_json and self.tool_gives_json()):
            raise ValueError(
                "the tool gave prose in place of its rows, which is usually an error; "
                f"`.text` has it: {str(readable_value(self))[:300]!r}"
            ) from None


def _not_text(result: ToolResult) -> str:
    return f"the reply is {result._http('notText')}; `.content_bytes` has its bytes"


def readable_value(result: ToolResult) -> Any:
    """Returns the part of a result that is worth showing: its data, with wrapped text unwrapped."""
    if not result.is_readable:
        is_image = result["content"][0]["type"] == "image"
        return "" if is_image else f"<{_not_text(result)}>"
    return text if isinstance(text := result._unwrapped(), str) else result.data


def attachments(result: ToolResult) -> list[Any]:
    """The blocks that `.text` leaves out, such as images and links."""
    blocks = (block for block in result[result._BLOCKS] or () if isinstance(block, dict))
    return [b for b in blocks if _text_of(b) is None and _text_of(b.get("resource")) is None]


class ResourceResult(ToolResult):
    _BLOCKS = "contents"


class RecordedWrite:
    """What a write returns inside a plan. It has not happened, so any use of this is an error."""

    def __init__(self, error: str) -> None:
        self._error = error

    def __repr__(self) -> str:
        return "<write recorded in the plan>"

    def _refuse(self, *_: object) -> NoReturn:
        raise MCPError(self._error)

    # Conversion to text is refused too, or this object could end up in another write's arguments.
    __getitem__ = __iter__ = __contains__ = __len__ = __str__ = __format__ = _refuse

    # `encoding` looks for `tolist` on the type, so this refuses being passed to a tool.
    tolist = property(_refuse)

    def __getattr__(self, name: str) -> NoReturn:
        # Python itself probes objects for private names, and expects an `AttributeError`.
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()
