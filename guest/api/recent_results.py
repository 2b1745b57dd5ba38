"""Keeps the session's recent tool results, and describes them to a run that misread one."""

import contextlib
import functools
import itertools
import threading
from collections import deque
from typing import NamedTuple

from ..channel import decode, query_sync
from ..errors import MCPError
from ..interrupts import interrupts
from ..results import ToolResult
from .shapes import common_shape

_MOST_RESULTS = 1000
_MOST_BYTES = 16 << 20
_TOOLS_IN_NOTES = 5
_RESULTS_IN_A_NOTE = 100
# A note parses results again. More bytes than this could exhaust the sandbox's memory, and the
# session would lose its variables.
_BYTES_IN_A_NOTE = 10 << 20
_MISREADINGS = (KeyError, TypeError, IndexError, AttributeError)


class _StoredResult(NamedTuple):
    number: int
    server: str
    tool: str
    # The result's raw JSON, whose size is known and which code cannot have changed.
    payload: bytes

    @property
    def name(self) -> str:
        return f"{self.server}.{self.tool}"


def result_of(server: str, tool: str, answer: object) -> ToolResult:
    """Wraps a call's answer in a `ToolResult` that can ask whether its tool usually gives JSON."""
    result = ToolResult(answer)
    result.tool_gives_json = functools.partial(gives_json, server, tool)
    return result


def gives_json(server: str, tool: str) -> bool:
    # The host knows the tool's schema and its results in earlier sessions, but it does not notice
    # JSON that is packed inside a string. This session's results cover that case.
    with contextlib.suppress(MCPError):
        if query_sync("tool_help", server=server, tool=tool)["gives_json"]:
            return True
    return recent_results.has_json_from(f"{server}.{tool}")


def _has_json(payload: bytes) -> bool:
    try:
        return isinstance(ToolResult(decode(payload)).json(), (list, dict))
    except ValueError:
        return False


def _plain(name: str) -> str:
    """Normalises a tool's name, so that the name and its alias compare equal."""
    return "".join(filter(str.isalnum, name.lower()))


def _is_called(name: str, wanted: str) -> bool:
    return _plain(wanted) in (_plain(name), _plain(name.partition(".")[2]))


def _is_misreading(error: BaseException) -> bool:
    # A task group wraps the errors of its tasks.
    grouped = getattr(error, "exceptions", None)
    is_group = isinstance(grouped, tuple) and any(map(_is_misreading, grouped))
    return is_group or isinstance(error, _MISREADINGS)


def _describe(name: str, payloads: list[bytes]) -> str:
    payloads = payloads[-_RESULTS_IN_A_NOTE:]
    while sum(map(len, payloads)) > _BYTES_IN_A_NOTE:
        del payloads[0]
    if not payloads:
        return f"{name} gave a large result: `runtime.shape(result)` describes it."
    results = [ToolResult(decode(payload)) for payload in payloads]
    if not all(result.is_readable for result in results):
        return f"{name} gave a reply that is not text: `.content_bytes` has its bytes."
    shape = common_shape(values := [result.data for result in results])
    note = f"{name} gave `.data`: {shape}"
    # If the shape of `.data` is short, it may hide a Python literal or wrapped JSON, so describe
    # `.json()` too.
    with contextlib.suppress(ValueError):
        if len(shape) < 40 and (unpacked := [result.json() for result in results]) != values:
            note += f", and `.json()`: {common_shape(unpacked)}"
    failures = sum(bool(result["isError"]) for result in results)
    return note + (f" ({failures} with `isError`)" if failures else "")


class _RecentResults:
    def __init__(self) -> None:
        self.numbers = itertools.count()
        self._kept: deque[_StoredResult] = deque()
        self._bytes = 0
        self._first_of_run = 0
        self._lock = threading.Lock()
        self._tools_with_json: set[str] = set()
        # The numbers of the stored results that have been parsed and hold no JSON.
        self._without_json: set[int] = set()

    def begin_run(self) -> None:
        self._first_of_run = next(self.numbers)

    def keep(self, number: int, server: str, tool: str, payload: bytes) -> None:
        with interrupts, self._lock:
            kept = self._kept
            kept.append(_StoredResult(number, server, tool, payload))
            self._bytes += len(payload)
            while len(kept) > _MOST_RESULTS or (self._bytes > _MOST_BYTES and len(kept) > 1):
                oldest = kept.popleft()
                self._bytes -= len(oldest.payload)
                self._without_json.discard(oldest.number)

    def _in_order_of_calls(self) -> list[_StoredResult]:
        with interrupts, self._lock:
            return sorted(self._kept)

    def results(self, tool: str | None) -> list[ToolResult]:
        kept = self._in_order_of_calls()
        chosen = (it for it in kept if tool is None or _is_called(it.name, tool))
        return [result_of(it.server, it.tool, decode(it.payload)) for it in chosen]

    def has_json_from(self, name: str) -> bool:
        """Whether this tool has returned a list or an object. No result is parsed twice."""
        wanted = _plain(name)
        for kept in self._in_order_of_calls():
            if wanted in self._tools_with_json:
                break
            if kept.number not in self._without_json and _plain(kept.name) == wanted:
                if _has_json(kept.payload):
                    self._tools_with_json.add(wanted)
                else:
                    self._without_json.add(kept.number)
        return wanted in self._tools_with_json

    def notes_on(self, error: BaseException) -> list[str]:
        if not _is_misreading(error):
            return []
        # Payloads by tool, ordered so that the most recently called tool is last.
        payloads: dict[str, list[bytes]] = {}
        for kept in self._in_order_of_calls():
            if kept.number > self._first_of_run:
                payloads[kept.name] = [*payloads.pop(kept.name, []), kept.payload]
        names = list(payloads)[-_TOOLS_IN_NOTES:]
        notes = [_describe(name, payloads[name]) for name in names]
        if names:
            notes.append(f"No need to call again: `runtime.last_results({names[-1]!r})[-1]`.")
        return notes


recent_results = _RecentResults()
