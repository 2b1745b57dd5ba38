"""`runtime.plan()`: record writes, review them, then send them with one approval."""

from typing import Any

from .calls import current_run
from .channel import query_async, query_sync
from .errors import MCPError, ToolError
from .protocol import PlanAction, PlanStep
from .results import ToolResult


class Plan:
    """Inside its `with` block, reads run and writes are only recorded.

    `runtime.plan(id)` gives an earlier plan of this session back, even after its state was lost.
    """

    def __init__(self, id: int | None = None) -> None:
        self.id: int = query_sync("create_plan") if id is None else id
        self._results: dict[int, ToolResult] = {}

    def __enter__(self) -> "Plan":
        if current_run.plan is not None:
            raise MCPError("plans cannot be nested: end the other `with` block first")
        current_run.plan = self.id
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        current_run.plan = None
        query_sync("plan", id=self.id, action={"close": {"is_complete": error_type is None}})

    async def __aenter__(self) -> "Plan":
        return self.__enter__()

    async def __aexit__(self, error_type: object, *_: object) -> None:
        self.__exit__(error_type)

    def __repr__(self) -> str:
        return str(query_sync("plan", id=self.id, action={"review": {}}))

    async def _ask(self, action: PlanAction, **arguments: object) -> Any:
        return await query_async("plan", id=self.id, action={action: arguments})

    async def apply(self, *, retry: bool = False, skip: bool = False) -> list[ToolResult | None]:
        """Sends the writes in order, and returns their results, with `None` for any skipped.

        It raises at the first failure. Called again, it goes on from there and never repeats a
        completed write. A write of unknown outcome needs `retry=True` or `skip=True`.
        """
        if retry and skip:
            raise ValueError("choose one of retry=True and skip=True")
        count = await self._ask("prepare", choice="retry" if retry else "skip" if skip else None)
        while True:
            sent = await self._ask("send_next")
            step: PlanStep = sent["step"]
            if step == "finished":
                return [self._results.get(position) for position in range(count)]
            result = ToolResult(sent["result"])
            if step == "failed":
                error = sent["problem"]
                raise ToolError(f"{error['cause']}: {result.text}\nhint: {error['hint']}", result)
            self._results[sent["position"]] = result
