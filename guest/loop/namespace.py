"""The session's globals, and the helpers that are ready in them without an import."""

import ast
import json
import sys
from types import CodeType, ModuleType
from typing import Any

from ..api import memory, runtime
from ..api.deliveries import deliver
from ..api.images import display
from ..api.proxies import ServerProxy, install_modules, servers
from ..saved_tools.registry import saved_tools
from .event_loop import LazyLoop

_LOADED = "LOADED_MCP_SERVERS"


class Namespace:
    def __init__(self) -> None:
        # A real `__main__`, so that pickle and multiprocessing can find the user's functions.
        module = sys.modules["__main__"] = ModuleType("__main__")
        self.globals = vars(module)
        self._loaded_is_used = False
        saved_tools.open(self.globals)
        shared = {name: getattr(memory, name) for name in memory.__all__}
        shared |= {"display": display, "save_tool": saved_tools.save_tool}
        # Saved tools may override these helpers, so that a user's tool of the same name keeps
        # working.
        replaceable = {"deliver": deliver}
        self.globals.update(replaceable)
        saved_tools.provide_replaceable(replaceable)
        vars(runtime).update(shared | replaceable)
        runtime.__all__.extend(shared | replaceable)
        self._provide(
            {
                **shared,
                "json": json,
                "mcp": install_modules(runtime),
                "mcp_servers": servers,
                "runtime": runtime,
                _LOADED: (),
            }
        )
        self.loop = LazyLoop(self._provide)

    def _provide(self, helpers: dict[str, Any]) -> None:
        self.globals.update(helpers)
        saved_tools.provide(helpers)

    def set_servers(self, names_by_alias: dict[str, str]) -> None:
        """Adds proxies for new servers. A removed server's proxy stays, and raises if used."""
        self._provide(
            {
                f"mcp_{alias}": ServerProxy(name)
                for alias, name in names_by_alias.items()
                if alias not in servers.names_by_alias
            }
        )
        servers.names_by_alias = names_by_alias

    def prepare_for(self, source: str, tree: ast.Module, code: CodeType) -> None:
        saved_tools.prepare_for(source, tree, code)
        # These steps are too slow for every run, so each waits until the source appears to need it.
        self._loaded_is_used |= _LOADED in source or _LOADED in saved_tools.names_used
        if self._loaded_is_used:
            self._provide({_LOADED: runtime.list_loaded_server_metadata()})
        if "asyncio" in source or "asyncio" in saved_tools.names_used:
            self.loop.start()
        if "multiprocessing" in source or "ProcessPool" in source:
            _fork_by_default()


def _fork_by_default() -> None:
    """Makes `fork` the default start method of `multiprocessing`.

    Python 3.14's default imports `__main__` again, which has no file here.
    """
    import multiprocessing

    choose = multiprocessing.set_start_method
    if multiprocessing.get_start_method(allow_none=True) is None:
        choose("fork")
        # Scripts often call `set_start_method`, which would raise now that a method is set.
        vars(multiprocessing)["set_start_method"] = lambda method, force=True: choose(method, True)
