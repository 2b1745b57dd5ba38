"""`runtime`: find MCP servers and tools, call them, and manage the session."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..channel import query_async, query_sync
from ..errors import MCPError, PolicyError, ToolError
from ..folders.grants import granted, summary
from ..ownership import current_owner
from ..results import ResourceResult, ToolResult
from ..saved_tools.registry import saved_tools
from .all_pages import all_pages
from .calls import ToolCall
from .history import earlier_runs
from .packages import packages
from .plan import Plan
from .recent_results import recent_results
from .shapes import common_shape
from .undoing import undo

__all__ = [
    "MCPError",
    "PolicyError",
    "ToolError",
    "all_pages",
    "call_tool",
    "cancel_job",
    "capability_summary",
    "delete_saved_tool",
    "describe_server",
    "discovered_servers",
    "folders",
    "get_audit_log",
    "history",
    "install",
    "jobs",
    "last_output",
    "last_results",
    "list_loaded_server_metadata",
    "list_resource_templates",
    "list_resources",
    "list_saved_tools",
    "list_servers",
    "list_servers_sync",
    "list_tools",
    "list_tools_sync",
    "plan",
    "plans",
    "propose_workflow",
    "query_tool_docs",
    "query_tool_docs_sync",
    "read_resource",
    "reset",
    "run_workflow",
    "search_tool_docs",
    "search_tool_docs_sync",
    "shape",
    "undo",
    "workflows",
]

Document = dict[str, Any]

_SAVED_TOOLS_IN_SUMMARY = 20


def __dir__() -> list[str]:
    return __all__


def discovered_servers(detailed: bool = False) -> tuple[Any, ...]:
    """The name of every configured server, or its `{name, description}` if `detailed`."""
    found = query_sync("discovered_servers")
    return tuple(found if detailed else (server["name"] for server in found))


async def list_servers() -> tuple[str, ...]:
    """The names of the servers that this run may use."""
    return tuple(await query_async("list_servers"))


def list_servers_sync() -> tuple[str, ...]:
    """`list_servers`, without `await`."""
    return tuple(query_sync("list_servers"))


def describe_server(name: str) -> Document:
    """`{name, alias, cwd, instructions, resource_templates, tools}`.

    Each tool is `{name, alias, description, input_schema}`.
    """
    return dict(query_sync("describe_server", server=name))


def list_loaded_server_metadata() -> tuple[Document, ...]:
    """`describe_server` for each running server."""
    return tuple(query_sync("loaded_servers"))


async def list_tools(server: str) -> list[Document]:
    """The server's MCP tool definitions."""
    return list(await query_async("list_tools", server=server))


def list_tools_sync(server: str) -> list[Document]:
    """The `tools` of `describe_server`."""
    return list(describe_server(server)["tools"])


async def query_tool_docs(
    server: str, tool: str | None = None, detail: str = "summary"
) -> list[Document]:
    """`{server, serverAlias, tool, toolAlias, description, signature}` for one tool or for all.

    `detail="full"` adds `inputSchema`, `outputSchema` and the whole description.
    """
    return list(await query_async("tool_docs", server=server, tool=tool, detail=detail))


def query_tool_docs_sync(
    server: str, tool: str | None = None, detail: str = "summary"
) -> list[Document]:
    """`query_tool_docs`, without `await`."""
    return list(query_sync("tool_docs", server=server, tool=tool, detail=detail))


async def search_tool_docs(
    query: str, *, limit: int = 5, detail: str = "summary"
) -> list[Document]:
    """`query_tool_docs` for the tools that best match `query`, on servers running or not.

    Saved tools and workflows are found too. Their `server` is `None`.
    """
    saved = saved_tools.searchable()
    return list(await query_async("search", query=query, limit=limit, detail=detail, saved=saved))


def search_tool_docs_sync(query: str, *, limit: int = 5, detail: str = "summary") -> list[Document]:
    """`search_tool_docs`, without `await`."""
    saved = saved_tools.searchable()
    return list(query_sync("search", query=query, limit=limit, detail=detail, saved=saved))


def call_tool(server: str, tool: str, arguments: Mapping[str, Any] | None = None) -> ToolCall:
    """Await this to call a tool. Unlike a proxy, it returns a result that has `isError`."""
    if arguments is not None and not isinstance(arguments, Mapping):
        raise TypeError(f"arguments must be a dict, not {type(arguments).__name__}")
    return ToolCall(server, tool, arguments or {}, raise_errors=False)


async def list_resources(server: str) -> list[Document]:
    """The server's resources, each with its `uri`."""
    return list(await query_async("list_resources", server=server))


async def list_resource_templates(server: str) -> list[Document]:
    """The server's patterns for `read_resource`, each with its `uriTemplate`."""
    return list(await query_async("list_resource_templates", server=server))


async def read_resource(server: str, uri: str) -> ResourceResult:
    """The MCP result, with `contents`; `.text` and `.data` work as on a tool's."""
    return ResourceResult(await query_async("read_resource", server=server, uri=uri))


def get_audit_log(
    limit: int = 100, *, kind: str | None = None, server: str | None = None, failed: bool = False
) -> list[Document]:
    """This bridge's latest runs and tool calls, oldest first. `kind` is "run" or "tool_call"."""
    return list(query_sync("audit_log", limit=limit, kind=kind, server=server, failed=failed))


def history(limit: int = 20) -> list[Document]:
    """The `code` of this session's earlier runs, oldest first, also from before a restart.

    `lost` says that a run's variables are gone. `exact` is false if its code is cut or redacted.
    """
    return earlier_runs(limit)


def folders() -> list[Document]:
    """`{path, write}` for each of the user's folders that this session has, at its host path."""
    return granted()


def list_saved_tools() -> list[Document]:
    """`{name, signature, description}` for each function that `save_tool` or the user stored."""
    return saved_tools.describe()


def delete_saved_tool(name: str) -> bool:
    """Removes a saved function, and returns whether it was there."""
    return saved_tools.delete(name)


def capability_summary() -> str:
    """The sandbox manual, the user's folders and the saved tools, in Markdown."""
    manual, saved = str(query_sync("manual")) + summary(), saved_tools.searchable()
    if not saved:
        return manual
    lines = ["## Saved tools"]
    for tool in saved[:_SAVED_TOOLS_IN_SUMMARY]:
        first_line = tool["description"].partition("\n")[0]
        lines.append(f"- `{tool['signature']}` {first_line[:200]}".rstrip())
    if (more := len(saved) - _SAVED_TOOLS_IN_SUMMARY) > 0:
        lines.append(f"- {more} more: `runtime.list_saved_tools()`")
    return "\n".join([manual, *lines, ""])


def last_output() -> str:
    """All that this session's previous run printed to stdout, up to 10 MiB."""
    return str(query_sync("last_output"))


def last_results(tool: str | None = None) -> list[ToolResult]:
    """This session's latest tool results, oldest first. `tool` is "name" or "server.name"."""
    return recent_results.results(tool)


def shape(value: object) -> str:
    """The structure of `value`, or of a result's `.data`, such as `list[{id: int, tag?: str}]`."""
    return common_shape([value])


async def install(*requirements: str) -> dict[str, str]:
    """Asks the user to add packages, such as "pandas" or "numpy>=2", and returns their versions.

    They can be imported at once, and in later sessions.
    """
    if not all(isinstance(requirement, str) for requirement in requirements):
        raise TypeError('give each package as a str, as in install("pandas", "openpyxl")')
    versions = await query_async("install", requirements=requirements)
    packages.refresh()
    return dict(versions)


def plan(id: int | None = None) -> Plan:
    """`with runtime.plan() as plan:` records writes; `await plan.apply()` sends them."""
    return Plan(id)


def plans() -> list[Document]:
    """Each stored plan's `id`, `state` and `session`, with counts of its writes by state."""
    return list(query_sync("plans"))


def jobs() -> list[Document]:
    """Each job's `id`, `status`, `session`, `code` and `writes`, oldest first."""
    return list(query_sync("jobs"))


def cancel_job(id: str) -> bool:
    """Asks a job to stop, and returns whether it was still running."""
    return bool(query_sync("cancel_job", id=id))


def workflows() -> list[Document]:
    """Each workflow's `name`, `signature`, `description`, `tools`, `next_run` and `last_run`."""
    return list(query_sync("workflows"))


async def propose_workflow(
    name: str,
    function: Callable[..., Any],
    schedule: str | None = None,
    *,
    arguments: Mapping[str, Any] | None = None,
    tools: Iterable[str] = (),
    folders: Mapping[str, bool] | None = None,
) -> Document:
    """Asks the user to approve `function`, with what it needs, as a workflow that runs without you.

    `schedule` is a cron pattern such as "0 8 * * MON", and `arguments` are for its runs. The tools,
    folders and packages that it may use are suggested from this session. `tools` adds some, as
    "SERVER/TOOL", and `folders` as `{path: may_write}`. The result's `status` is "approved", or
    "pending" if the user will answer later.
    """
    from ..workflows import proposal

    if not isinstance(name, str) or not isinstance(schedule, str | None):
        raise TypeError('use propose_workflow("name", function, "0 8 * * MON" or None)')
    answer = await query_async(
        "propose_workflow",
        name=name,
        source=proposal.source_of(function),
        schedule=schedule,
        arguments=arguments or {},
        tools=[tools] if isinstance(tools, str) else list(tools),
        folders=folders or {},
        packages=proposal.packages_of_the_session(),
    )
    return dict(answer)


async def run_workflow(name: str, /, **arguments: object) -> Any:
    """Runs a workflow in a session of its own, and returns what its `main` returns."""
    owner = current_owner()
    block = owner.block_of_writes()
    ended = await query_async(
        "run_workflow", name=name, arguments=arguments, run=owner.run, plan=block and block.plan
    )
    sys.stdout.write(ended["stdout"])
    sys.stderr.write(ended["stderr"])
    if ended["error"]:
        raise MCPError(ended["error"])
    return ended["result"]


def reset() -> None:
    """Ends this session after the current run, dropping its variables and `/workspace`."""
    query_sync("reset")
