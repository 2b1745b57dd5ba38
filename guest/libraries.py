"""Adjusts libraries that expect what the sandbox lacks, as they are imported."""

import contextlib
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .images import offer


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


_ADJUSTMENTS = {"pandas": _show_every_column, "matplotlib.backend_bases": _show_figures}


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

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        adjust = _ADJUSTMENTS.get(name)
        if not (adjust and (spec := PathFinder.find_spec(name, path, target)) and spec.loader):
            return None
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            # A file of the user's may have the library's name, and a later version other parts.
            with contextlib.suppress(AttributeError, KeyError):
                adjust(module)

        vars(spec.loader)["exec_module"] = exec_module
        return spec
