"""Servers and tools as Python objects. The host resolves names and checks arguments."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..channel import query_sync
from ..errors import MCPError
from ..lazy_imports import inspect
from .calls import ToolCall
from .server_help import server_help


class _Source(str):
    """Text that `inspect` prints in a signature as Python source, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _parameter(about: dict[str, Any]) -> "inspect.Parameter":
    default = inspect.Parameter.empty if about["required"] else _Source(about["default"] or "...")
    kind, annotation = inspect.Parameter.KEYWORD_ONLY, _Source(about["annotation"])
    return inspect.Parameter(about["name"], kind, default=default, annotation=annotation)


class ToolProxy:
    def __init__(self, server: str, tool: str) -> None:
        self._server = server
        self.__name__ = tool

    def __call__(self, /, *positional: Any, **keywords: Any) -> ToolCall:
        if positional:
            if len(positional) > 1 or not isinstance(positional[0], Mapping):
                signature = self._help()["docs"]["signature"]
                raise TypeError(f"tools take keyword arguments, or one dict\nhint: {signature}")
            keywords = {**positional[0], **keywords}
        return ToolCall(self._server, self.__name__, keywords, raise_errors=True)

    def __repr__(self) -> str:
        return f"<tool {self._server}.{self.__name__}>"

    def _help(self) -> Any:
        return query_sync("tool_help", server=self._server, tool=self.__name__)

    @property
    def __signature__(self) -> "inspect.Signature":
        parameters = self._help()["parameters"]
        return inspect.Signature([_parameter(p) for p in parameters if p["name"].isidentifier()])

    @property
    def __doc__(self) -> str:  # type: ignore[override]  # each instance has its own
        about = self._help()
        described = (p for p in about["parameters"] if p["description"])
        parameters = "\n".join(f"{p['name']}: {p['description']}" for p in described)
        return f"{about['docs']['signature']}\n\n{about['docs']['description']}\n\n{parameters}"

    def import_statement(self, name: str) -> str:
        docs = self._help()["docs"]
        return f"from mcp.servers.{docs['serverAlias']} import {docs['toolAlias']} as {name}"


class ServerProxy:
    def __init__(self, server: str) -> None:
        self.__server = server

    def __getattr__(self, tool: str) -> ToolProxy:
        # Libraries probe objects for private names, so a name with a leading underscore gets a
        # proxy only if the server really has such a tool.
        is_ours = tool.startswith(("__", "_ServerProxy"))
        if is_ours or (tool.startswith("_") and tool not in _tool_spellings(self.__server)):
            raise AttributeError(f"{tool}: reach a tool with this name as server[{tool!r}]")
        proxy = vars(self)[tool] = ToolProxy(self.__server, tool)
        return proxy

    def __getitem__(self, tool: str) -> ToolProxy:
        return ToolProxy(self.__server, tool)

    def __iter__(self) -> Iterator[str]:
        return iter(dir(self))

    def __dir__(self) -> list[str]:
        return _tool_aliases(self.__server)

    def __repr__(self) -> str:
        return f"<MCP server {self.__server}>"

    @property
    def __doc__(self) -> str:  # type: ignore[override]  # each instance has its own
        return server_help(self.__server)


def _tool_aliases(server: str) -> list[str]:
    return [tool["alias"] for tool in query_sync("describe_server", server=server)["tools"]]


def _tool_spellings(server: str) -> list[str]:
    """Returns each tool's alias and its lower-case name, such as `get_user` and `getuser`."""
    spellings = []
    for tool in query_sync("describe_server", server=server)["tools"]:
        lower_case = re.sub(r"\W+|^(?=\d)", "_", tool["name"].lower(), flags=re.ASCII)
        spellings += [tool["alias"], lower_case]
    return list(dict.fromkeys(spellings))


class _Servers(Mapping[str, ServerProxy]):
    """`mcp_servers`: every discovered server, by name or alias."""

    def __init__(self) -> None:
        self.names_by_alias: dict[str, str] = {}

    def __contains__(self, name: object) -> bool:
        return name in self.names_by_alias or name in self.names_by_alias.values()

    def __getitem__(self, name: str) -> ServerProxy:
        # Ask the host about an unknown name. It knows servers that were added during this run, and
        # can suggest similar names.
        return ServerProxy(name if name in self else query_sync("resolve_server", server=name))

    def get(self, name: str, default: Any = None) -> Any:
        return ServerProxy(name) if name in self else default

    def __iter__(self) -> Iterator[str]:
        return iter(self.names_by_alias.values())

    def __len__(self) -> int:
        return len(self.names_by_alias)

    def __repr__(self) -> str:
        return f"<MCP servers {list(self)}>"


servers = _Servers()


class _ServerModules:
    """Imports `mcp.servers.<alias>` as a module whose functions are that server's tools."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, alias = name.rpartition(".")
        if package != "mcp.servers":
            return None
        try:
            servers[alias]
        except MCPError as error:
            raise ModuleNotFoundError(str(error)) from None
        return ModuleSpec(name, self)  # type: ignore[arg-type]  # a loader needs no base class

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        alias = module.__name__.rpartition(".")[2]

        def attribute(name: str) -> object:
            if name == "__all__":
                return [tool for tool in _tool_spellings(alias) if not tool.startswith("__")]
            return getattr(servers[alias], name)

        vars(module).update(__getattr__=attribute, __dir__=lambda: _tool_aliases(alias))


def install_modules(runtime: ModuleType) -> ModuleType:
    """Makes `mcp`, `mcp.runtime` and `mcp.servers` importable, and returns `mcp`."""
    package, subpackage = ModuleType("mcp"), ModuleType("mcp.servers")
    modules = _ServerModules()

    def server_module(alias: str) -> ModuleType:
        if alias not in servers:
            raise AttributeError(f"no MCP server is called {alias!r}; there are {list(servers)}")
        module = ModuleType(f"mcp.servers.{alias}")
        modules.exec_module(module)
        return module

    vars(subpackage).update(__path__=[], __getattr__=server_module)
    vars(package).update(__path__=[], runtime=runtime, servers=subpackage)
    sys.modules.update(
        {"mcp": package, "mcp.servers": subpackage, "mcp.runtime": runtime, "runtime": runtime}
    )
    sys.meta_path.append(modules)
    return package
