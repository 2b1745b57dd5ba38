"""The session's event loop, which runs only while a run has something to await."""

import contextlib
import importlib
import threading
from collections.abc import Awaitable, Callable, Coroutine
from types import ModuleType
from typing import Any

from ..api.calls import ToolCall
from ..channel import channel
from ..errors import RunEndedError
from ..interrupts import interrupts
from ..lazy_imports import asyncio, inspect
from ..libraries import after_import

_CLEAN_UP_SECONDS = 0.5


def _run_in_a_thread(main: Coroutine[Any, Any, Any]) -> Any:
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


def _allow_nested_run(module: ModuleType) -> None:
    """Makes `asyncio.run` work inside a running loop, as in code with a top-level `await`."""
    standard = module.run

    def run(main: Coroutine[Any, Any, Any], **options: Any) -> Any:
        return _run_in_a_thread(main) if asyncio._get_running_loop() else standard(main, **options)

    vars(module)["run"] = run


def _report_unless_ended(loop: "asyncio.AbstractEventLoop", problem: dict[str, Any]) -> None:
    """Logs a task's unhandled error, unless it only says that an earlier run has ended."""
    endings = (asyncio.CancelledError, KeyboardInterrupt, RunEndedError, SystemExit)
    if not isinstance(problem.get("exception"), endings):
        loop.default_exception_handler(problem)


def _new_loop() -> "asyncio.AbstractEventLoop":
    loop = asyncio.SelectorEventLoop()
    loop.set_exception_handler(_report_unless_ended)
    return loop


def _runs_user_code(task: "asyncio.Task[Any] | None") -> bool:
    """Whether it is safe to raise in `task` now. Inside asyncio's own code it would break it."""
    if task is None or isinstance(work := task.get_coro(), ToolCall):
        return False
    return bool(getattr(work, "cr_running", True))


class SessionLoop:
    def __init__(self) -> None:
        self._loop = _new_loop()
        self._task: asyncio.Future[Any] | None = None
        self._waits_in_the_task = False
        channel.wait_if_idle = self._wait_if_idle

    @staticmethod
    def is_gathering(value: object) -> bool:
        return asyncio.isfuture(value) and not isinstance(value, asyncio.Task)

    def make_current(self) -> None:
        """Makes the loop current again, as a run may have closed it or called `asyncio.run`."""
        if self._loop.is_closed():
            self._loop = _new_loop()
        asyncio.set_event_loop(self._loop)

    def wait_for(self, begin: Callable[[], Awaitable[Any]]) -> Any:
        self.make_current()
        with interrupts:
            task = self._task = asyncio.ensure_future(begin(), loop=self._loop)
        self._run_until_done(task)
        value = task.result()
        interrupts.raise_if_pending()
        return value

    def _run_until_done(self, task: "asyncio.Future[Any]") -> None:
        """Runs the loop until `task` is done.

        An interrupted `run_until_complete` can leave a pending stop, which would end the next run
        early.
        """
        self._task = task
        try:
            task.add_done_callback(self._stop)
            while not task.done():
                self._loop.run_forever()
        finally:
            self._task = None

    def _stop(self, task: "asyncio.Future[Any]") -> None:
        if task is self._task:
            self._loop.stop()

    def _wait_if_idle(self) -> list[int]:
        """Waits for I/O inside the run's task if the loop is idle, which saves two loop iterations.

        Returns the descriptors that are ready. They are not read here, so the loop still sees them.
        """
        loop: Any = self._loop
        if not self._task or asyncio.current_task() is not self._task:
            return []
        # Leave the wait to the loop if it has other work, or if it is in debug mode, where this
        # wait would be reported as a slow callback.
        if loop._ready or loop._scheduled or loop._stopping or loop._debug:
            return []
        try:
            self._waits_in_the_task = True
            return [key.fd for key, _ in loop._selector.select()]
        finally:
            self._waits_in_the_task = False

    def interrupt(self) -> None:
        """Raises `KeyboardInterrupt` in running user code, or else asks the loop to stop the run.

        Either way later interrupts are disarmed, so that the host's repeated signals do not break
        into `finally` blocks.
        """
        loop = self._loop if self._task else asyncio._get_running_loop()
        if loop is None or (
            not self._waits_in_the_task and _runs_user_code(asyncio.current_task(loop))
        ):
            interrupts.raise_if_pending()
        elif self._task:
            loop.call_soon_threadsafe(self._cancel, self._task)
        else:
            loop.call_soon_threadsafe(interrupts.raise_if_pending)

    def _cancel(self, task: "asyncio.Future[Any]") -> None:
        if task is self._task and interrupts.disarm():
            task.cancel()
            # Asyncio loses a cancellation if an awaited task fails at that moment and the code
            # handles the failure. Without a second one, the session would be killed.
            self._loop.call_later(_CLEAN_UP_SECONDS, task.cancel)

    def cancel_unstarted_tasks(self) -> None:
        """Cancels tasks that never began, as of a `gather` without `await`.

        They would otherwise start during a later run.
        """
        for task in asyncio.all_tasks(self._loop):
            work: Any = task.get_coro()
            if isinstance(work, ToolCall):
                has_started = work.has_started
            else:
                has_started = (
                    not inspect.iscoroutine(work)
                    or inspect.getcoroutinestate(work) != inspect.CORO_CREATED
                )
            if not has_started:
                task.cancel()

    def cancel_tasks(self) -> None:
        """Cancels the tasks of a failed run, so that they send nothing during the next run."""
        if not self._loop.is_closed() and (tasks := asyncio.all_tasks(self._loop)):
            for task in tasks:
                task.cancel()
            waiting = self._loop.create_task(asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS))
            while not waiting.done():
                # A task that was interrupted or exited passes that exception on to every task that
                # awaits it, and each time it escapes from the loop.
                with contextlib.suppress(KeyboardInterrupt, SystemExit):
                    self._run_until_done(waiting)


class LazyLoop:
    """Creates the session's loop as soon as anything imports `asyncio`, and no sooner."""

    def __init__(self, provide: Callable[[dict[str, Any]], None]) -> None:
        self.started: SessionLoop | None = None
        self._provide = provide
        # A placeholder, for code that uses `asyncio` without naming it in the run's source, as
        # through `exec`.
        provide({"asyncio": asyncio})
        after_import("asyncio", self._adopt)

    def _adopt(self, module: ModuleType) -> None:
        _allow_nested_run(module)
        self._provide({"asyncio": module})
        # If no descriptors are left, let the import succeed. `start` then raises the error.
        with contextlib.suppress(OSError):
            self.started = SessionLoop()
            if threading.current_thread() is threading.main_thread():
                self.started.make_current()

    def start(self) -> SessionLoop:
        if not self.started:
            with interrupts:
                importlib.import_module("asyncio")
                self.started = self.started or SessionLoop()
        return self.started

    def interrupt(self) -> None:
        (self.started.interrupt if self.started else interrupts.raise_if_pending)()
