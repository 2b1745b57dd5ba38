"""Encodes Python values as JSON, for tool arguments and memories."""

import json
import os
from collections.abc import Mapping, MappingView, Set
from enum import Enum

_DEEPEST_PATH = 8


def _json_form(value: object) -> object:
    if isinstance(value, (set, frozenset)):
        try:
            return sorted(value)
        except TypeError:
            return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (Set, MappingView, range)):
        return list(value)  # type: ignore[arg-type]  # every view is iterable
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Enum):
        return value.value
    kind = type(value)
    if kind.__module__ in ("decimal", "uuid"):
        return str(value)
    if hasattr(kind, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in kind.__dataclass_fields__}
    # Dates and times have `isoformat`. NumPy arrays and scalars have `tolist`.
    for method in ("isoformat", "tolist"):
        if hasattr(kind, method):
            return getattr(value, method)()
    if hasattr(kind, "__await__"):
        raise TypeError(f"{value!r} has no JSON form: did you forget `await`?")
    if isinstance(value, (bytes, bytearray, memoryview)):
        raise TypeError(
            f"a value of type {kind.__name__} has no JSON form: "
            "pass value.decode() for text, or base64.b64encode(value).decode()"
        )
    raise TypeError(
        f"a value of type {kind.__name__} has no JSON form: "
        "convert it to a dict, list, str or number first"
    )


_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_json_form
)


def encode(value: object) -> bytes:
    # A lone surrogate has no UTF-8 form, but its backslash form is also its JSON escape.
    return _ENCODER.encode(value).encode("utf-8", "backslashreplace")


def _fails(value: object) -> bool:
    try:
        encode(value)
    except (TypeError, ValueError):
        return True
    return False


def explain_failure(arguments: Mapping[str, object], error: Exception) -> str:
    """Describes which argument, and which part of it, made `encode` raise `error`."""
    keys: list[object] = []
    value: object = arguments
    # The depth is limited so that a value which contains itself cannot loop for ever.
    while isinstance(value, (Mapping, list, tuple)) and len(keys) < _DEEPEST_PATH:
        members = value.items() if isinstance(value, Mapping) else enumerate(value)
        if not (culprit := next((member for member in members if _fails(member[1])), None)):
            break
        keys.append(culprit[0])
        value = culprit[1]
    if not keys:
        return str(error)
    path = f"{keys[0]}" + "".join(f"[{key!r}]" for key in keys[1:])
    if isinstance(value, float):
        return f"`{path}` is {value}, which JSON cannot hold: pass None or a finite number"
    return f"`{path}`: {error}"
