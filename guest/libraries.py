"""Adjusts libraries as they are imported, mostly those that expect what the sandbox lacks."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from . import lazy_imports
from .interrupts import interrupts
from .system import cgroups

_BYTES_FOR_A_DUCKDB_THREAD = 100 << 20


def _show_every_column(pandas: Any) -> None:
    pandas.set_option("display.max_columns", None)
    pandas.set_option("display.expand_frame_repr", False)


def _fit_into_memory(duckdb: Any) -> None:
    """Gives DuckDB connections a default memory limit and thread count that fit the sandbox.

    By itself DuckDB takes 80% of the memory that it sees, and a thread for each of the host's
    cores. That leaves too little for Python and for DuckDB's temporary files, which are in memory
    here too.
    """
    if not (limit := cgroups.limits_in_force()["memory_bytes"]):
        return
    budget = limit * 2 // 5
    threads = max(1, min(os.cpu_count() or 1, budget // _BYTES_FOR_A_DUCKDB_THREAD, 8))
    defaults = {
        ("memory_limit", "max_memory"): f"{budget >> 20}MiB",
        ("threads", "worker_threads"): str(threads),
    }
    connect = duckdb.connect

    @functools.wraps(connect)
    def connect_within_limits(
        database: Any = ":memory:", read_only: bool = False, config: Any = None, **others: Any
    ) -> Any:
        config = dict(config or {})
        # DuckDB rejects options when it is asked for its default connection.
        if database != ":default:":
            for names, value in defaults.items():
                if not config.keys() & names:
                    config[names[0]] = value
        return connect(database, read_only=read_only, config=config, **others)

    duckdb.connect = connect_within_limits
    duckdb.set_default_connection(duckdb.connect())


_ADJUSTMENTS: dict[str, Callable[[Any], None]] = {
    "pandas": _show_every_column,
    "duckdb": _fit_into_memory,
}


def after_import(name: str, adjust: Callable[[Any], None]) -> None:
    _ADJUSTMENTS[name] = adjust
    if name in sys.modules:
        adjust(sys.modules[name])


def avoid_unix_sockets() -> None:
    """Makes `multiprocessing` use `fork` and loopback TCP, where Unix sockets are forbidden."""

    def use_loopback(connection: Any) -> None:
        connection.default_family = "AF_INET"

    def use_fork(context: Any) -> None:
        context._default_context._default_context = context._concrete_contexts["fork"]

    _ADJUSTMENTS["multiprocessing.connection"] = use_loopback
    _ADJUSTMENTS["multiprocessing.context"] = use_fork


class LibraryFinder:
    """An import hook for the front of `sys.meta_path`, which applies the adjustments above.

    It also keeps the user's modules from shadowing the standard ones in `lazy_imports.NAMES`.
    """

    def __init__(self) -> None:
        self._standard_path = [path for path in sys.path if path.startswith(sys.base_prefix)]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        adjust, is_standard = _ADJUSTMENTS.get(name), name in lazy_imports.NAMES
        if not (adjust or is_standard):
            return None
        spec = PathFinder.find_spec(name, self._standard_path if is_standard else path, target)
        if not (adjust and spec and spec.loader):
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            # Defer interrupts: a half-imported `asyncio` would stay in `sys.modules` and break the
            # next import of it.
            with interrupts.postponed() if is_standard else contextlib.nullcontext():
                execute(module)
                # The module may lack what we adjust, if it is a user's file with the library's
                # name, or a later version of the library.
                with contextlib.suppress(AttributeError, KeyError):
                    adjust(module)

        vars(spec.loader)["exec_module"] = exec_module
        return spec
