"""The session's globals, and the helpers that are ready in them without an import."""

import ast
import asyncio
import json
import sys
from types import ModuleType
from typing import Any

from . import memory, runtime
from .images import display
from .proxies import ServerProxy, install_modules, servers
from .saved_tools import SavedTools

_LOADED = "LOADED_MCP_SERVERS"


class Namespace:
    def __init__(self) -> None:
        # A real `__main__`, so that pickle and multiprocessing can find the user's functions.
        module = sys.modules["__main__"] = ModuleType("__main__")
        self.globals = vars(module)
        self._loaded_is_used = False
        self._notes: list[str] = []
        self._saved_tools = SavedTools(self.globals)
        self._has_loaded_saved_tools = False
        shared = {name: getattr(memory, name) for name in memory.__all__}
        shared |= {"display": display, "save_tool": self._saved_tools.save_tool}
        vars(runtime).update(shared)
        runtime.__all__.extend(shared)
        self._provide(
            {
                **shared,
                "asyncio": asyncio,
                "json": json,
                "mcp": install_modules(runtime),
                "mcp_servers": servers,
                "runtime": runtime,
                _LOADED: (),
            }
        )

    def _provide(self, helpers: dict[str, Any]) -> None:
        self.globals.update(helpers)
        self._saved_tools.provide(helpers)

    def take_notes(self) -> list[str]:
        notes, self._notes = self._notes, []
        return notes

    def set_servers(self, names_by_alias: dict[str, str]) -> None:
        """Adds new servers' proxies. A removed server's stays, and says that it is gone."""
        self._provide(
            {
                f"mcp_{alias}": ServerProxy(name)
                for alias, name in names_by_alias.items()
                if alias not in servers.names_by_alias
            }
        )
        servers.names_by_alias = names_by_alias

    def prepare_for(self, source: str, tree: ast.Module, filename: str) -> None:
        # Not at start-up: a spare sandbox may wait a long time for its session.
        if not self._has_loaded_saved_tools:
            self._has_loaded_saved_tools = True
            self._notes += self._saved_tools.load()
            self._loaded_is_used = _LOADED in self._saved_tools.loaded_source
        self._saved_tools.note_run(source, tree, filename)
        # What follows is too slow for every run, so it waits until code appears to need it.
        self._loaded_is_used |= _LOADED in source
        if self._loaded_is_used:
            self._provide({_LOADED: runtime.list_loaded_server_metadata()})
        if "multiprocessing" in source or "ProcessPool" in source:
            _fork_by_default()


def _fork_by_default() -> None:
    """Python 3.14's default start method re-imports `__main__`, which has no file here."""
    import multiprocessing

    choose = multiprocessing.set_start_method
    if multiprocessing.get_start_method(allow_none=True) is None:
        choose("fork")
        # Scripts often make the choice themselves, which raises if it was already made.
        vars(multiprocessing)["set_start_method"] = lambda method, force=True: choose(method, True)
