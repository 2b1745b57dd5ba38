"""What the client is shown besides printed text: images, and a run's final value."""

import binascii
import io
import os
import sys
from collections.abc import Iterator
from typing import Any

from ..channel import query_sync
from ..errors import MCPError
from ..results import ToolResult, attachments, readable_value

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")


def _encoded_in(value: Any) -> Iterator[str]:
    """Yields the base64 of each image in a tool result, a resource or a content block."""
    if isinstance(value, list):
        for item in value:
            yield from _encoded_in(item)
    elif isinstance(value, dict):
        # Copy to a plain dict. A `ToolResult` also looks keys up in its data, which may only
        # describe an image.
        value = dict(value)
        if value.get("type") == "image" or str(value.get("mimeType")).startswith("image/"):
            yield "".join(str(value.get("data") or value.get("blob")).split())
        for key in ("content", "contents", "resource"):
            yield from _encoded_in(value.get(key))


def _bytes_of(value: Any) -> bytes | None:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, io.BytesIO):
        return value.getvalue()
    if isinstance(value, os.PathLike) or (
        isinstance(value, str)
        and (value.lower().endswith(_IMAGE_SUFFIXES) or os.path.isfile(value))
    ):
        with open(value, "rb") as file:
            return file.read()
    buffer, kind = io.BytesIO(), type(value)
    # The value may be a figure, the `pyplot` module, or the axes that pandas's `plot` returns.
    figure = value.get_figure() if hasattr(kind, "get_figure") else value
    if kind.__module__.startswith("PIL."):
        image = value.convert("RGB") if value.mode in ("CMYK", "YCbCr", "F") else value
        image.save(buffer, format="PNG")
    elif hasattr(figure, "savefig"):
        figure.savefig(buffer, format="png", bbox_inches="tight")
    return buffer.getvalue() or None


def display(value: Any) -> None:
    """Shows a tool result's images, an image file, bytes, a Matplotlib figure or a Pillow image.

    Anything else is printed, as in a notebook.
    """
    if (content := _bytes_of(value)) is not None:
        images = [binascii.b2a_base64(content, newline=False).decode()]
    else:
        images = list(_encoded_in(value))
    for image in images:
        query_sync("display", base64=image)
    if not images:
        (show_value if isinstance(value, ToolResult) else print)(value)


def display_or_warn(value: Any) -> None:
    """Like `display`, but only warns at a limit, for images that code did not ask to display."""
    try:
        display(value)
    except MCPError as error:
        print(f"An image was not shown: {error}", file=sys.stderr)


def _readable(result: ToolResult) -> Any:
    return (
        f"The tool reported an error: {readable_value(result)}"
        if result["isError"]
        else readable_value(result)
    )


def show_value(value: Any) -> None:
    """Prints a final expression. A tool result, or each in a list, gives its data and images."""
    results = []
    if isinstance(value, ToolResult):
        results = [value]
        if text := str(_readable(value)):
            print(text)
    elif type(value) in (list, tuple) and (
        results := [item for item in value if isinstance(item, ToolResult)]
    ):
        print(type(value)(_readable(it) if isinstance(it, ToolResult) else it for it in value))
    else:
        print(repr(value))
    for result in results:
        for block in attachments(result):
            display_or_warn(block)
