"""`runtime.plan()`: record writes, review them, then send them with one approval."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from .. import ownership
from ..channel import query_async, query_sync
from ..encoding import encode
from ..errors import MCPError, ToolError
from ..folders.plan_guard import plan_guard
from ..protocol import PlanAction, PlanStep
from ..results import RecordedWrite, ToolResult, readable_value
from .calls import current_run
from .recent_results import gives_json

_Named = int | Mapping[str, Any]
_SAMPLE_CHARS = 200
_NOT_GIVEN = object()


class AppliedResults(list[ToolResult | None]):
    """The list that `apply` returns. It prints as a summary, since it can fill a whole reply."""

    summary = ""

    def __repr__(self) -> str:
        lines = [self.summary]
        for index, result in enumerate(self):
            if result is not None:
                sample = repr(readable_value(result))
                sample = sample[:_SAMPLE_CHARS] + "…" * (len(sample) > _SAMPLE_CHARS)
                lines.append(f"apply() returns each write's result; [{index}] has {sample}")
                break
        return "\n".join(lines)


class Plan:
    """Inside its `with` block, reads run and writes are only recorded.

    `runtime.plan(id)` gives an earlier plan of this session back, even in another bridge.
    """

    def __init__(self, id: int | None = None) -> None:
        self.id: int = query_sync("create_plan") if id is None else id
        self._results: dict[int, ToolResult] = {}
        self._described: set[int] = set()

    def __enter__(self) -> "Plan":
        if ownership.current_owner().block_of_writes():
            raise MCPError("plans cannot be nested: this code began in another plan's block")
        self._block = ownership.begin_block(self.id)
        try:
            plan_guard.begin(self._block)
        except MCPError as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        ownership.end_block(self._block)
        plan_guard.end(self._block)
        current_run.last_recorded.pop(self.id, None)
        query_sync("plan", id=self.id, action={"close": {"is_complete": error_type is None}})

    async def __aenter__(self) -> "Plan":
        return self.__enter__()

    async def __aexit__(self, error_type: object, *_: object) -> None:
        self.__exit__(error_type)

    def __repr__(self) -> str:
        return str(query_sync("plan", id=self.id, action={"review": {}}))

    async def _ask(self, action: PlanAction, **arguments: object) -> Any:
        run = ownership.current_owner().run
        return await query_async("plan", id=self.id, run=run, action={action: arguments})

    def describe(self, text: str, before: object = _NOT_GIVEN) -> None:
        """Labels the write that was just recorded, and keeps the value that it replaces.

        The user sees both beside the write's arguments, and `writes()` returns them.
        """
        if not isinstance(text, str):
            raise TypeError(f"the label must be a str, not {type(text).__name__}")
        if (number := current_run.last_recorded.get(self.id)) is None:
            raise MCPError(
                "there is no write to describe\n"
                "hint: call plan.describe() inside the plan's block, after awaiting the write"
            )
        if number in self._described:
            # Another task's write has come in between, so an earlier label may be wrong too.
            raise MCPError(
                f"write {number} has been described already\nhint: call plan.describe() once for "
                "each write, right after `await`ing the tool itself, with no wait_for() around it"
            )
        try:
            old = None if before is _NOT_GIVEN else encode(before).decode()
        except (TypeError, ValueError) as error:
            raise TypeError(f"`before` must be a JSON value: {error}") from None
        action = {"describe": {"number": number, "text": text, "before": old}}
        query_sync("plan", id=self.id, action=action)
        self._described.add(number)

    def writes(self) -> list[dict[str, Any]]:
        """Each write's `number`, `server`, `tool`, `arguments`, `state`, `result` and `error`.

        `state` is "pending", "completed", "failed", "skipped" or "unknown". `mismatch` says how
        the arguments differ from the tool's schema. `label` and `before` come from `describe`, and
        `left_out` says that the user approved the plan without the write.
        """
        writes = query_sync("plan", id=self.id, action={"writes": {}})
        return [{**it, "result": it["result"] and self._result_of(it)} for it in writes]

    def _result_of(self, write: Mapping[str, Any]) -> ToolResult:
        result = ToolResult(write["result"])
        result.tool_gives_json = functools.partial(_write_gives_json, self.id, write["number"])
        return result

    def drop(self, *writes: "_Named | Iterable[_Named]") -> None:
        """Skips these writes for good. Give their numbers, or items of `writes()`."""
        groups = [[it] if isinstance(it, (int, Mapping)) else it for it in writes]
        named = [it for group in groups for it in group]
        if numbers := sorted({it["number"] if isinstance(it, Mapping) else it for it in named}):
            query_sync("plan", id=self.id, action={"drop": {"numbers": numbers}})

    async def apply(
        self,
        *,
        retry: bool = False,
        skip: bool = False,
        keep_going: bool = False,
        check: bool = True,
    ) -> list[ToolResult | None]:
        """Sends the writes in order, and returns the results, with `None` for any that has none.

        It raises at the first failure, unless `keep_going`, and when the run's time is nearly over.
        Called again, it tries the failed writes and never repeats a completed one. A write of
        unknown outcome needs `retry=True` or `skip=True`. `check=False` also sends arguments that
        do not fit their tool's schema.
        """
        if retry and skip:
            raise ValueError("choose one of retry=True and skip=True")
        if (block := ownership.current_owner().block) and block.plan != self.id:
            raise MCPError(
                f"plan {self.id} was not applied, because this code began in the block of plan "
                f"{block.plan}, where nothing is sent\nhint: apply it after the `with` block"
            )
        if current_run.is_dry_run:
            return self._give_up()
        choice = "retry" if retry else "skip" if skip else None
        prepared = await self._ask("prepare", choice=choice, check=bool(check))
        headline = await self._send_remaining(keep_going)
        results = AppliedResults(map(self._results.get, range(1, prepared["count"] + 1)))
        results.summary = "\n".join(filter(None, [headline, prepared["skipped"]]))
        return results

    def _give_up(self) -> list[Any]:
        """Ends a dry run's plan, so that nothing can send it, and returns stand-ins for results."""
        writes = self.writes()
        self.drop(it for it in writes if it["state"] == "pending")
        return [RecordedWrite(f"{it['tool']} has no result in a dry run") for it in writes]

    async def _send_remaining(self, keep_going: bool) -> str:
        """Sends the writes that remain, and returns the plan's headline afterwards."""
        passed, failures = 0, list[int]()
        try:
            while True:
                sent = await self._ask("send_next", passed=passed)
                step: PlanStep = sent["step"]
                if step == "finished":
                    return str(sent["result"])
                passed = sent["number"]
                if step == "completed":
                    self._results[passed] = self._result_of(sent)
                elif keep_going:
                    failures.append(passed)
                else:
                    raise _failure(sent["problem"], sent["result"])
        finally:
            # Report failures even after a timeout, because `skip=True` assumes that the first
            # failure has been reported.
            if failures:
                current_run.notes.append(
                    f"{len(failures)} of plan {self.id}'s writes failed, first write "
                    f"{failures[0]}. plan.writes() says why, and apply() tries them again."
                )


def _write_gives_json(plan: int, number: int) -> bool:
    """Whether the tool of a plan's write usually gives JSON."""
    write = next(it for it in Plan(plan).writes() if it["number"] == number)
    return gives_json(write["server"], write["tool"])


def _failure(problem: Mapping[str, str], answer: Any) -> MCPError:
    if answer is None:
        return MCPError(f"{problem['cause']}\nhint: {problem['hint']}")
    result = ToolResult(answer)
    return ToolError(f"{problem['cause']}: {result.text}\nhint: {problem['hint']}", result)
