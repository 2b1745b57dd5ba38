"""Converts files in the `body` of a call: bytes, paths, open files and delivered files.

A path can mean the file's content in one field and only its name in another, so the tool's schema
decides.
"""

import binascii
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..channel import query_sync
from .deliveries import LARGEST_UPLOAD, read_delivered, was_delivered

_Schema = dict[str, Any]

_BYTES = (bytes, bytearray, memoryview)
_BASE64_FORMATS = ("byte", "base64", "binary")
_TEXT_MEDIA_TYPE = r"text/|.*[/+](json|xml|yaml)\b"
# The start of a path that is absolute, or relative to the home or the current folder.
_START_OF_A_PATH = r"(~|\.\.?)?/[\w.]|[A-Za-z]:\\"
# The deepest that a request's schema can nest, counting its lists.
_DEEPEST = 12
# A str is checked for being a path only where a form can hold a file: in a field of the body, or in
# an item of such a field.
_DEEPEST_PATH_AS_STR = 2


def with_files(
    server: str, tool: str, arguments: Mapping[str, Any], notes: list[str]
) -> Mapping[str, Any]:
    """Returns `arguments` with each file's content filled in where the tool expects a file.

    It adds to `notes` if an HTTP API is to get only the name of a file.
    """
    if not _may_hold_a_file(body := arguments["body"], 0):
        return arguments
    schemas = _field_schemas(_kinds([query_sync("input_schema", server=server, tool=tool)]), "body")
    body = _converted(body, schemas, "body")
    if any("x-body" in it for it in schemas) and (place := next(_paths(body, "body"), None)):
        note = (
            f"`{place}` holds only a file's name, since {server}.{tool} does not describe it as a "
            "file. To send the content, pass it as text or as base64, whichever the API wants."
        )
        if note not in notes:
            notes.append(note)
    return {**arguments, "body": body}


def _paths(value: object, place: str, depth: int = 0) -> Iterator[str]:
    """Yields the place of each `Path` and delivered file in `value`."""
    if _is_path(value):
        yield place
    elif depth < _DEEPEST and isinstance(value, (Mapping, list, tuple)):
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _paths(member, f"{place}[{key!r}]", depth + 1)


def _is_content(value: object) -> bool:
    # The wrappers of `tempfile` have `read` only on the instance.
    kind = type(value)
    is_open_file = hasattr(kind, "read") or (hasattr(kind, "__enter__") and hasattr(value, "read"))
    return is_open_file or isinstance(value, _BYTES)


def _is_path(value: object) -> bool:
    return isinstance(value, os.PathLike) or (isinstance(value, str) and was_delivered(value))


def _is_named_content(value: object) -> bool:
    """Whether this is `(name, file)` or `(name, file, content_type)`, as in `requests`."""
    return (
        isinstance(value, tuple)
        and len(value) in (2, 3)
        and all(isinstance(it, str) and not was_delivered(it) for it in value[::2])
        and (_is_content(value[1]) or _is_path(value[1]))
    )


def _looks_like_a_path(value: object) -> bool:
    if not isinstance(value, str) or len(value) > 1024 or "\n" in value:
        return False
    is_a_name = " " not in value or os.path.splitext(value)[1][1:].isalnum()
    return bool(is_a_name and re.match(_START_OF_A_PATH, value)) or os.path.isfile(value)


def _may_hold_a_file(value: object, depth: int) -> bool:
    if isinstance(value, str):
        return was_delivered(value) or (depth <= _DEEPEST_PATH_AS_STR and _looks_like_a_path(value))
    if isinstance(value, (Mapping, list, tuple)):
        members = value.values() if isinstance(value, Mapping) else value
        return depth < _DEEPEST and any(_may_hold_a_file(it, depth + 1) for it in members)
    return _is_content(value) or _is_path(value)


def _kinds(schemas: Iterable[object]) -> list[_Schema]:
    """Returns the schemas together with every alternative of their `anyOf` unions."""
    own = [schema for schema in schemas if isinstance(schema, dict)]
    return own + [kind for schema in own for kind in _kinds(schema.get("anyOf", ()))]


def _field_schemas(kinds: list[_Schema], name: object) -> list[_Schema]:
    """Returns the schemas that the field `name` may have in an object of these `kinds`."""
    return _kinds(
        kind.get("properties", {}).get(name, kind.get("additionalProperties")) for kind in kinds
    )


def _items(kinds: list[_Schema]) -> list[_Schema]:
    return _kinds(kind.get("items") for kind in kinds)


def _wants_a_file(kinds: list[_Schema]) -> bool:
    return any(kind.get("x-file") for kind in kinds)


def _wants_base64(kinds: list[_Schema]) -> bool:
    return any(
        kind.get("format") in _BASE64_FORMATS or kind.get("contentEncoding") == "base64"
        for kind in kinds
    )


def _media_type(kinds: list[_Schema]) -> str | None:
    return next((str(it["contentMediaType"]) for it in kinds if "contentMediaType" in it), None)


def _is_described_as_base64(kinds: list[_Schema], place: str) -> bool:
    """Whether a field's description mentions base64, unless the field is for the file's name."""
    texts = [it for it in kinds if it.get("type") != "object"]
    is_mentioned = any(re.search("(?i)base.?64", str(it.get("description"))) for it in texts)
    return is_mentioned and not re.search(r"(?i)(name|path|ur[il])s?'\](\[\d+\])?$", place)


def _converted(value: Any, kinds: list[_Schema], place: str) -> Any:
    is_file = _is_content(value) or _is_path(value)
    if _wants_a_file(kinds):
        if is_file or _is_named_content(value):
            return _file_dict(value, place)
        if _looks_like_a_path(value):
            raise ValueError(
                f"`{place}` wants a file, and the str {value!r} would be sent as its content. "
                "Pass pathlib.Path(...) for a file in the sandbox, or {'text': ...} for that text"
            )
    is_one = is_file or _is_named_content(value) or _looks_like_a_path(value)
    if is_one and _wants_a_file(_items(kinds)):
        return [_converted(value, _items(kinds), place)]
    if is_file:
        is_base64 = _wants_base64(kinds) or _is_described_as_base64(kinds, place)
        media_type = _media_type(kinds)
        if is_base64 or media_type:
            encoded = _file_dict(value, place)["base64"]
            is_text = not is_base64 and re.match(_TEXT_MEDIA_TYPE, media_type or "")
            return binascii.a2b_base64(encoded).decode() if is_text else encoded
    if isinstance(value, Mapping) and kinds:
        return {
            name: _converted(member, _field(kinds, name, member), f"{place}[{name!r}]")
            for name, member in value.items()
        }
    if isinstance(value, (list, tuple)) and kinds:
        items = _items(kinds) + [
            kind for kind in kinds if kind.get("x-file") or _is_described_as_base64([kind], place)
        ]
        return [_converted(item, items, f"{place}[{index}]") for index, item in enumerate(value)]
    return value


def _field(kinds: list[_Schema], name: object, value: object) -> list[_Schema]:
    """Like `_field_schemas`, but any multipart field may be a file, as many forms mark none."""
    declared = _field_schemas(kinds, name)
    forms = [kind for kind in kinds if kind.get("x-multipart")]
    if not forms or _wants_base64(declared) or _wants_a_file(declared + _items(declared)):
        return declared
    fields = _kinds(
        field for form in _kinds(forms) for field in form.get("properties", {}).values()
    )
    is_a_name = bool(declared) and _wants_a_file(fields + _items(fields))
    members = value if isinstance(value, (list, tuple)) else [value]
    is_file = any(_is_content(it) or (_is_path(it) and not is_a_name) for it in members)
    return [{"x-file": True}] if is_file else declared


def _file_dict(value: Any, place: str) -> dict[str, str]:
    """Converts a file to the dict that the host expects: `base64`, and its name and type."""
    if _is_named_content(value):
        labels = zip(("filename", "content_type"), value[::2], strict=False)
        return {**_file_dict(value[1], place), **dict(labels)}
    content = _content(value, place)
    if len(content) > LARGEST_UPLOAD:
        raise ValueError(f"`{place}` is over the limit of {LARGEST_UPLOAD >> 20} MiB for an upload")
    file = {"base64": binascii.b2a_base64(content, newline=False).decode()}
    path = value if _is_path(value) else getattr(value, "name", None)
    if isinstance(path, (str, os.PathLike)):
        file["filename"] = os.path.basename(os.fsdecode(path))
    return file


def _content(value: Any, place: str) -> bytes:
    """Reads a file's content, stopping once it is known to be over the upload limit."""
    if isinstance(value, _BYTES):
        return bytes(value)
    if _is_path(value) and was_delivered(path := os.fsdecode(value)):
        return read_delivered(path)
    if isinstance(value, os.PathLike):
        # Check the file's type before opening it, since opening a FIFO would wait for a writer.
        if not stat.S_ISREG(os.stat(value).st_mode):
            raise ValueError(f"`{place}` is not a file; pack a folder with shutil.make_archive")
        with open(value, "rb") as file:
            return file.read(LARGEST_UPLOAD + 1)
    # Rewind, because a file that was just written is positioned at its end.
    if hasattr(value, "seek") and getattr(value, "seekable", lambda: True)():
        value.seek(0)
    # Read a text file's underlying bytes, since text mode would change line ends and encoding.
    content = getattr(value, "buffer", value).read(LARGEST_UPLOAD + 1)
    return content.encode() if isinstance(content, str) else bytes(content)
