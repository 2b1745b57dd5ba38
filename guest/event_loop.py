"""The session's event loop, which runs only while a run has something to await."""

import asyncio
from collections.abc import Awaitable, Coroutine
from typing import Any

_CLEAN_UP_SECONDS = 0.5
_asyncio_run = asyncio.run


def _run_anywhere(main: Coroutine[Any, Any, Any], **options: Any) -> Any:
    """`asyncio.run`, which scripts also call in code that has a top-level `await`."""
    if asyncio._get_running_loop() is None:
        return _asyncio_run(main, **options)
    from concurrent.futures import ThreadPoolExecutor

    inner_loop = asyncio.new_event_loop()
    task = inner_loop.create_task(main)
    thread = ThreadPoolExecutor(1)
    try:
        return thread.submit(inner_loop.run_until_complete, task).result()
    finally:
        inner_loop.call_soon_threadsafe(task.cancel)
        thread.submit(inner_loop.close)
        thread.shutdown(wait=False)


class SessionLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._task: asyncio.Future[Any] | None = None
        vars(asyncio)["run"] = _run_anywhere

    def make_current(self) -> None:
        """An earlier run may have closed the loop, and `asyncio.run` leaves none current."""
        if self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        self.make_current()
        self._task = asyncio.ensure_future(awaitable, loop=self._loop)
        try:
            return self._loop.run_until_complete(self._task)
        finally:
            if self._task.done() and not self._task.cancelled():
                self._task.exception()  # Otherwise asyncio reports `sys.exit()` a second time.
            self._task = None

    def interrupt(self) -> None:
        """Cancels code that is awaiting, and raises in code that is running."""
        if self._task and self._loop.is_running() and asyncio.current_task(self._loop) is None:
            self._loop.call_soon_threadsafe(self._task.cancel)
        else:
            raise KeyboardInterrupt

    def cancel_tasks(self) -> None:
        """Stops what a failed run left behind, so that it sends nothing during the next."""
        if not self._loop.is_closed() and (tasks := asyncio.all_tasks(self._loop)):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS))
