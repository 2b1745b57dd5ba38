"""Tracks which run, and which plan's block, started the code that is executing.

The host sends a write only while its run lasts, and only records it if it belongs to a plan. So
the owner must follow work into tasks, threads and pools, however late that work runs.
`ownership_patches` makes the standard library pass it on.
"""

import contextvars
import functools
import gc
import itertools
import sys
import weakref
from collections.abc import Callable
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
        self.collections_before = _collections()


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
        if self.block or not self.queues_read:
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


def _collections() -> int:
    return sum(generation["collections"] for generation in gc.get_stats())


def _claim_unstarted_coroutines(block: Block) -> None:
    # Until the collector runs, what the block made is in the youngest generation. Searching only
    # that keeps a short block quick in a session that holds millions of objects.
    objects = gc.get_objects(0)
    if _collections() != block.collections_before:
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

    def follow_tasks(module: Any) -> None:
        loop_type = module.BaseEventLoop
        loop_type.create_task = _run_for(current_owner, loop_type.create_task)

    contextvars.copy_context = _run_for(current_owner, contextvars.copy_context)
    after_import("asyncio.base_events", follow_tasks)


def _run_for(find_owner: Callable[[], Owner], function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        token = _owner.set(find_owner())
        try:
            return function(*arguments, **keywords)
        finally:
            _owner.reset(token)

    return call


def bind(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `function` run for the current owner, in whichever thread it is called."""
    owner = current_owner()
    bound = Owner(owner.run, owner.block_of_writes())
    return _run_for(lambda: bound, function)
