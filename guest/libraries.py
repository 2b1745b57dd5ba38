"""Adjusts libraries as they are imported, mostly those that expect what the sandbox lacks."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from . import late
from .images import offer
from .interrupts import interrupts


def _show_every_column(pandas: Any) -> None:
    pandas.set_option("display.max_columns", None)
    pandas.set_option("display.expand_frame_repr", False)


def _show_figures(backend_bases: Any) -> None:
    """Not a backend of our own, which the usual `matplotlib.use("Agg")` would switch off."""

    def show(manager: Any) -> None:
        offer(manager.canvas.figure)
        # As when its window is closed, so that the next plot starts afresh.
        backend_bases.Gcf.destroy(manager)

    backend_bases.FigureManagerBase.show = show


_ADJUSTMENTS: dict[str, Callable[[Any], None]] = {
    "pandas": _show_every_column,
    "matplotlib.backend_bases": _show_figures,
}


def after_import(name: str, adjust: Callable[[Any], None]) -> None:
    _ADJUSTMENTS[name] = adjust
    if name in sys.modules:
        adjust(sys.modules[name])


def avoid_unix_sockets() -> None:
    """For a sandbox that may make none: `multiprocessing` can do with `fork` and the loopback."""

    def use_loopback(connection: Any) -> None:
        connection.default_family = "AF_INET"

    def use_fork(context: Any) -> None:
        context._default_context._default_context = context._concrete_contexts["fork"]

    _ADJUSTMENTS["multiprocessing.connection"] = use_loopback
    _ADJUSTMENTS["multiprocessing.context"] = use_fork


class LibraryFinder:
    """For the front of `sys.meta_path`."""

    def __init__(self) -> None:
        self._standard_path = [path for path in sys.path if path.startswith(sys.base_prefix)]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        adjust, is_standard = _ADJUSTMENTS.get(name), name in late.NAMES
        if not (adjust or is_standard):
            return None
        spec = PathFinder.find_spec(name, self._standard_path if is_standard else path, target)
        if not (adjust and spec and spec.loader):
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            # Half of an interrupted `asyncio` would stay behind, and break the next import of it.
            with interrupts.postponed() if is_standard else contextlib.nullcontext():
                execute(module)
                # A file of the user's may have the library's name, and a later version other parts.
                with contextlib.suppress(AttributeError, KeyError):
                    adjust(module)

        vars(spec.loader)["exec_module"] = exec_module
        return spec
