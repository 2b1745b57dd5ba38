"""Tool results: plain dicts, with shortcuts to what is usually wanted."""

import json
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


class ToolResult(dict[str, Any]):
    """The MCP result as the server sent it, with `.text` and `.data`."""

    _BLOCKS = "content"

    def __init__(self, result: Any = ()) -> None:
        super().__init__(result)
        blocks = self.get(self._BLOCKS)
        # Only then, since walking a large result takes time. Servers repeat images as data.
        if isinstance(blocks, list) and not all("text" in b for b in blocks if isinstance(b, dict)):
            self.update(_hide_binary(self))

    def __missing__(self, key: str) -> Any:
        # The protocol lets servers leave these out.
        if key == "isError":
            return False
        if key == self._BLOCKS:
            return []
        raise KeyError(f"{key!r} is not in the MCP result; the tool's own value is in `.data`")

    @property
    def text(self) -> str:
        """The text blocks, joined by newlines."""
        blocks = (block for block in self[self._BLOCKS] or () if isinstance(block, dict))
        return "\n".join(block["text"] for block in blocks if isinstance(block.get("text"), str))

    @property
    def data(self) -> Any:
        """`structuredContent`, else the text parsed as JSON, else the text."""
        if (structured := self.get("structuredContent")) is not None:
            return structured
        text = self.text
        try:
            return json.loads(text)
        except ValueError:
            return text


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

    # As text too, or the placeholder could end up in another write's arguments.
    __getitem__ = __iter__ = __contains__ = __len__ = __str__ = __format__ = _refuse

    # The JSON encoder looks for this on the type, when the value is passed on as an argument.
    tolist = property(_refuse)

    def __getattr__(self, name: str) -> NoReturn:
        # Python itself probes for private names.
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()
