"""Tracks which run, and which plan's block, started the code that is executing.

The host sends a write only while its run lasts, and only records it if it belongs to a plan. So
the owner must follow work into tasks, threads and pools, however late that work runs.
"""

import contextvars
import functools
import gc
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from types import CoroutineType, FrameType
from typing import Any

from .libraries import after_import

# The run number for code whose origin we cannot track, such as a C library's thread.
_UNKNOWN_RUN = 0
_ticks = itertools.count()


class Block:
    """One `with` block of a plan."""

    def __init__(self, plan: int, run: int) -> None:
        self.plan, self.run = plan, run
        self.ended_at = float("inf")


class Owner:
    def __init__(self, run: int, block: Block | None = None) -> None:
        self.run, self.block = run, block
        self._began_at = next(_ticks)
        # The queues that this owner has read, keyed by `id` since a subclass may be unhashable.
        self.queues_read: dict[int, weakref.ref[object]] = {}

    def block_of_writes(self) -> Block | None:
        """Returns the plan block that this owner's writes belong to, if any.

        A worker that is older than a block belongs to that block once the block has put something
        on the worker's queue, because we cannot tell which item a later write comes from.
        """
        if self.block:
            return self.block
        for queue in tuple(self.queues_read.values()):
            block: Block | None = getattr(queue(), "_fed_by_block", None)
            if block and block.run == self.run and self._began_at < block.ended_at:
                return block
        return None


# Asyncio copies context variables into tasks and callbacks, so they inherit the owner.
_owner: contextvars.ContextVar[Owner] = contextvars.ContextVar("owner")

# The frames of coroutines that a block made and did not start. A coroutine has no context of its
# own, so it would otherwise belong to whichever code awaits it later.
_left_unstarted: dict[FrameType, Block] = {}


def current_owner() -> Owner:
    owner = _owner.get(None) or Owner(_UNKNOWN_RUN)
    frame = sys._getframe() if _left_unstarted and not owner.block else None
    while frame:
        if block := _left_unstarted.get(frame):
            return Owner(owner.run, block)
        frame = frame.f_back
    return owner


def begin_run(number: int) -> None:
    _owner.set(Owner(number))
    sys.set_coroutine_origin_tracking_depth(0)


def begin_block(plan: int) -> Block:
    run = current_owner().run
    _owner.set(Owner(run, block := Block(plan, run)))
    # The depth counts this thread's open blocks. Above zero, a new coroutine gets a `cr_origin`.
    sys.set_coroutine_origin_tracking_depth(sys.get_coroutine_origin_tracking_depth() + 1)
    return block


def end_block(block: Block) -> None:
    block.ended_at = next(_ticks)
    # A block inside a generator can be ended by a different owner from the one that began it.
    if current_owner().block is block:
        _owner.set(Owner(block.run))
    sys.set_coroutine_origin_tracking_depth(max(sys.get_coroutine_origin_tracking_depth() - 1, 0))
    _claim_unstarted_coroutines(block)


def _claim_unstarted_coroutines(block: Block) -> None:
    objects = gc.get_objects()
    made = [it for it in objects if type(it) is CoroutineType and it.cr_origin and it.cr_frame]
    if not (made := [it for it in made if not (it.cr_running or it.cr_await)]):
        return
    # A task's coroutine already has an owner, which may be code that runs beside the block.
    task_type = getattr(sys.modules.get("asyncio"), "Task", ())
    in_tasks = {it.get_coro() for it in objects if issubclass(type(it), task_type)}
    for coroutine in set(made) - in_tasks:
        if (frame := coroutine.cr_frame) and frame not in _left_unstarted:
            _left_unstarted[frame] = block
            weakref.finalize(coroutine, _left_unstarted.__delitem__, frame)
            _follow_unstarted_coroutines()


@functools.cache
def _follow_unstarted_coroutines() -> None:
    """Passes such a coroutine's block on to the tasks, callbacks and threads that it starts.

    These patches slow asyncio down a little, so they are made only once they are needed.
    """

    def for_current_owner(standard: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            token = _owner.set(current_owner())
            try:
                return standard(*arguments, **keywords)
            finally:
                _owner.reset(token)

        return call

    def follow_tasks(module: Any) -> None:
        module.BaseEventLoop.create_task = for_current_owner(module.BaseEventLoop.create_task)

    contextvars.copy_context = for_current_owner(contextvars.copy_context)
    after_import("asyncio.base_events", follow_tasks)


def _bind(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `function` run for the current owner, in whichever thread it is called."""
    owner = current_owner()
    bound = Owner(owner.run, owner.block_of_writes())

    def run_for_owner(*arguments: Any, **keywords: Any) -> Any:
        token = _owner.set(bound)
        try:
            return function(*arguments, **keywords)
        finally:
            _owner.reset(token)

    return run_for_owner


def _follow_callables(pool_type: type, methods: Iterable[str], keywords: Iterable[str]) -> None:
    """Patches a pool's `methods`, so that the callables passed to them run for their caller.

    The callables are each method's first argument and the arguments named in `keywords`.
    """

    def follow(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def following(self: object, /, *arguments: Any, **named: Any) -> Any:
            named |= {name: _bind(named[name]) for name in keywords if named.get(name)}
            return method(self, *map(_bind, arguments[:1]), *arguments[1:], **named)

        return following

    for name in methods:
        setattr(pool_type, name, follow(getattr(pool_type, name)))


def _note_feeding(queue: Any) -> None:
    if block := current_owner().block_of_writes():
        queue._fed_by_block = block


def _note_reading(queue: object) -> None:
    queues, key = current_owner().queues_read, id(queue)
    if key not in queues:
        queues[key] = weakref.ref(queue, lambda _: queues.pop(key, None))


def _follow_queue(queue_type: type, *suffixes: str) -> None:
    """Patches a queue type to record which block feeds it and which owners read from it.

    `Owner.block_of_writes` uses those records.
    """

    def noting(note: Callable[[Any], None], method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def noted(self: object, /, *arguments: Any, **keywords: Any) -> Any:
            note(self)
            return method(self, *arguments, **keywords)

        return noted

    for verb, note in (("put", _note_feeding), ("get", _note_reading)):
        for name in (verb + suffix for suffix in suffixes):
            setattr(queue_type, name, noting(note, getattr(queue_type, name)))


def _follow_thread_queues(module: Any) -> None:
    # `SimpleQueue` is written in C and cannot be patched, so replace it with a subclass.
    module.SimpleQueue = type("SimpleQueue", (module.SimpleQueue,), {"__module__": "queue"})
    for queue_type in (module.SimpleQueue, module.Queue):
        _follow_queue(queue_type, "", "_nowait")


def _follow_task_queues(module: Any) -> None:
    # Patching `put_nowait` and `get_nowait` is enough, since `put` and `get` call them.
    _follow_queue(module.Queue, "_nowait")


def _follow_executors(module: Any) -> None:
    _follow_callables(module.ThreadPoolExecutor, ["submit"], [])


def _follow_futures(module: Any) -> None:
    _follow_callables(module.Future, ["add_done_callback"], ["fn"])


def _follow_thread_pools(module: Any) -> None:
    maps = ["map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"]
    keywords = ["func", "callback", "error_callback"]
    _follow_callables(module.ThreadPool, ["apply_async", *maps], keywords)


def _follow_threads() -> None:
    standard_start = threading.Thread.start

    @functools.wraps(standard_start)
    def start(thread: threading.Thread) -> None:
        work = _bind(thread.run)

        def run() -> None:
            # Remove this wrapper, whose reference cycle would keep the thread alive until the next
            # garbage collection.
            vars(thread).pop("run", None)
            work()

        if thread.ident is None:
            vars(thread)["run"] = run
        standard_start(thread)

    threading.Thread.start = start  # type: ignore[method-assign, assignment]  # on purpose


def follow_work() -> None:
    """Patches the standard library so that work handed to a thread or task keeps its owner."""
    _follow_threads()
    after_import("queue", _follow_thread_queues)
    after_import("asyncio.queues", _follow_task_queues)
    after_import("concurrent.futures.thread", _follow_executors)
    after_import("concurrent.futures._base", _follow_futures)
    after_import("multiprocessing.pool", _follow_thread_pools)
