"""`ToolCall`, the awaitable that a tool proxy returns, and the current run's state for calls."""

from collections import defaultdict
from collections.abc import Coroutine, Generator, Mapping
from typing import Any, NoReturn

from ..channel import channel, decode
from ..encoding import encode, explain_failure
from ..errors import RecordedError, ToolError
from ..ownership import current_owner
from ..results import RecordedWrite, ToolResult
from .call_slots import Slots
from .recent_results import recent_results, result_of
from .unread_pages import UnreadPages
from .uploads import with_files


class _CurrentRun:
    def __init__(self) -> None:
        self.slots = Slots()
        self.never_sent: defaultdict[str, int] = defaultdict(int)
        self.notes: list[str] = []
        # For each plan, the number of the write whose call returned last. The task that made the
        # call goes on first, so this is its own write even while other tasks record theirs.
        self.last_recorded: dict[int, int] = {}
        self.unread_pages = UnreadPages()
        # A workflow's sandbox serves one run, so this is never reset.
        self.is_dry_run = False

    def end(self) -> list[str]:
        """Resets the state for the next run, and returns this run's notes.

        They include a note for each tool with calls that were never awaited.
        """
        slots, never_sent = self.slots, self.never_sent
        self.slots, self.never_sent = Slots(), defaultdict(int)
        notes, self.notes = self.notes + self.unread_pages.notes(), []
        self.unread_pages = UnreadPages()
        slots.close()
        return notes + [
            f"{count} call(s) to {name} were never sent: put `await` before them."
            for name, count in list(never_sent.items())
            if count > 0
        ]


current_run = _CurrentRun()


class ToolCall(Coroutine[Any, Any, ToolResult]):
    """A call to a tool. It is sent when it is awaited."""

    def __init__(
        self, server: str, tool: str, arguments: Mapping[str, Any], *, raise_errors: bool
    ) -> None:
        self._server, self._tool, self._name = server, tool, f"{server}.{tool}"
        if "body" in arguments:
            arguments = with_files(server, tool, arguments, current_run.notes)
        try:
            # Encode at once, so that a loop which reuses one dict sends the values that the dict
            # held at each call.
            self._target = encode({"server": server, "tool": tool, "arguments": arguments})
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            cause = explain_failure(arguments, error)
            raise kind(f"{self._name} was not called: {cause}") from None
        self._block = current_owner().block_of_writes()
        self._raise_errors = raise_errors
        self._coroutine: Coroutine[Any, Any, ToolResult] | None = None
        self._never_sent = current_run.never_sent
        self._never_sent[self._name] += 1

    async def _perform(self) -> ToolResult:
        owner = current_owner()
        block = self._block or owner.block_of_writes()
        plan = b"%d" % block.plan if block else b"null"
        payload = b'%s,"run":%d,"plan":%s}' % (self._target[:-1], owner.run, plan)
        slots, number = current_run.slots, next(recent_results.numbers)
        if not slots.take_if_free():
            await slots.wait_and_take()
        try:
            answer = await channel.request(b"call", payload)
        except RecordedError as error:
            if block:
                current_run.last_recorded[block.plan] = error.number
            return RecordedWrite(str(error))  # type: ignore[return-value]  # stands in for a result
        finally:
            slots.release()
        result = result_of(self._server, self._tool, decode(answer))
        is_error = result["isError"]
        if is_error and self._raise_errors:
            raise ToolError(f"{self._name} failed: {result.text or result.data}", result)
        recent_results.keep(number, self._server, self._tool, answer)
        if not is_error:
            current_run.unread_pages.observe(self._name, self._target, answer, result)
        return result

    def _started(self) -> Coroutine[Any, Any, ToolResult]:
        if self._coroutine is None:
            self._never_sent[self._name] -= 1
            self._coroutine = self._perform()
        return self._coroutine

    def take_over(self) -> tuple[str, str, dict[str, Any]]:
        """Cancels this call, and returns its server, tool and arguments for a helper to use."""
        self.close()
        target = decode(self._target)
        return target["server"], target["tool"], target["arguments"]

    def repeated(self, arguments: Mapping[str, Any]) -> "ToolCall":
        """Returns a call to the same tool with other arguments, which keeps this call's plan."""
        call = ToolCall(self._server, self._tool, arguments, raise_errors=True)
        call._block = self._block or call._block
        return call

    @property
    def has_started(self) -> bool:
        return self._coroutine is not None

    def __await__(self) -> Generator[Any, None, ToolResult]:
        return self._started().__await__()

    def send(self, value: Any) -> Any:
        return self._started().send(value)

    def throw(self, *exception: Any) -> Any:
        return self._started().throw(*exception)

    def close(self) -> None:
        self._started().close()

    def __repr__(self) -> str:
        return f"<call to {self._name}, not awaited>"

    def _not_awaited(self, *_: object) -> NoReturn:
        raise TypeError(f"the call to {self._name} has no result yet: put `await` before it")

    # Code that forgot `await` uses the call as if it were its result, so these say what is wrong.
    __getitem__ = _not_awaited
    text = data = rows = json = content = get = property(_not_awaited)
    status = headers = content_bytes = text
