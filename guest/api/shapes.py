"""`runtime.shape`: sends the host an outline of a value, from which the host writes its shape.

An outline has the value's structure, with type names in place of the data.
"""

from collections.abc import Collection, Iterable, Mapping
from itertools import islice

from ..channel import query_sync
from ..results import ToolResult

# These two limits are one more than the host's, so that it can tell that an outline was cut.
_DEEPEST = 9
_MOST_MEMBERS = 257
_SCANNED_ITEMS = 100_000
_FIRST_ITEMS = 8
_MOST_ITEMS = 64
_STEPS = 200_000
_STEPS_OF_A_QUERY = 2000


def _traits(value: object, depth: int = 2) -> object:
    """Returns a cheap key that is equal for values whose outer levels have the same shape."""
    if depth and type(value) is dict and len(value) < _MOST_MEMBERS:
        return tuple((key, _traits(member, depth - 1)) for key, member in value.items())
    return (list, bool(value)) if type(value) is list else type(value)


class _Outliner:
    def __init__(self) -> None:
        # Budgets that bound the work on a huge value, or on one that contains itself.
        self._steps = _STEPS
        self._scans = _SCANNED_ITEMS

    def shape(self, values: Iterable[object], depth: int = 0) -> str:
        self._steps -= _STEPS_OF_A_QUERY
        return str(query_sync("shape", outlines=self._items(values, depth)))

    def _items(self, items: Iterable[object], depth: int) -> list[object]:
        """Outlines the first few items, and later ones that differ, as by a missing key."""
        outlines: list[object] = []
        seen = set()
        for item in items:
            self._scans -= 1
            is_early = len(outlines) < _FIRST_ITEMS
            if (self._scans < 0 and not is_early) or len(outlines) == _MOST_ITEMS:
                break
            if (traits := _traits(item)) not in seen or is_early:
                seen.add(traits)
                outlines.append(self._outline(item, depth))
            if self._steps < 0:
                break
        return outlines

    def _outline(self, value: object, depth: int) -> object:
        self._steps -= 1
        if isinstance(value, ToolResult):
            value = value.data if value.is_readable else b""
        name = "None" if value is None else type(value).__name__
        if depth == _DEEPEST or self._steps < 0:
            return name
        if isinstance(value, list):
            return self._items(value, depth + 1)
        if isinstance(value, Mapping) and value:
            keys = list(islice(value, _MOST_MEMBERS))
            if all(isinstance(key, str) for key in keys):
                return {_valid(key): self._outline(value[key], depth + 1) for key in keys}
            return f"dict[{self.shape(keys, depth + 1)}, {self.shape(value.values(), depth + 1)}]"
        if isinstance(value, (tuple, set, frozenset)) and value:
            rest = ", ..." if isinstance(value, tuple) else ""
            return f"{name}[{self.shape(value, depth + 1)}{rest}]"
        return {} if isinstance(value, Mapping) else name


def _valid(key: str) -> str:
    return key[:100].encode(errors="replace").decode()


def common_shape(values: Collection[object]) -> str:
    return _Outliner().shape(values)
