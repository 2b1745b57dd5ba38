"""Patches the standard library, so that work keeps its owner in a thread, a pool or a queue."""

import functools
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .libraries import after_import
from .ownership import bind, current_owner


def _follow_callables(pool_type: type, methods: Iterable[str], keywords: Iterable[str]) -> None:
    """Patches a pool's `methods`, so that the callables passed to them run for their caller.

    The callables are each method's first argument and the arguments named in `keywords`.
    """

    def follow(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def following(self: object, /, *arguments: Any, **named: Any) -> Any:
            named |= {name: bind(named[name]) for name in keywords if named.get(name)}
            return method(self, *map(bind, arguments[:1]), *arguments[1:], **named)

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
        work = bind(thread.run)

        def run() -> None:
            # Remove this wrapper, whose reference cycle would keep the thread alive until the next
            # garbage collection.
            vars(thread).pop("run", None)
            work()

        if thread.ident is None:
            vars(thread)["run"] = run
        standard_start(thread)

    threading.Thread.start = start  # type: ignore[method-assign, assignment]  # on purpose


def install() -> None:
    _follow_threads()
    after_import("queue", _follow_thread_queues)
    after_import("asyncio.queues", _follow_task_queues)
    after_import("concurrent.futures.thread", _follow_executors)
    after_import("concurrent.futures._base", _follow_futures)
    after_import("multiprocessing.pool", _follow_thread_pools)
