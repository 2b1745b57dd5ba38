"""Finds the tools and packages that a workflow's source names, to suggest what it may touch."""

import ast
from collections.abc import Iterable
from importlib import metadata

_RESOURCE_METHODS = {
    "list_resources": "resources/list",
    "list_resource_templates": "resources/templates/list",
    "read_resource": "resources/read",
}
# Through these names, code can reach a server whose name the source does not show.
_WAYS_TO_ANY_SERVER = {"call_tool", "mcp", "mcp_servers", *_RESOURCE_METHODS}


def _name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _server(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) if name.startswith("mcp_") and name != "mcp_servers":
            return name.removeprefix("mcp_")
        case ast.Subscript(value=ast.Name(id="mcp_servers"), slice=ast.Constant(value=str(name))):
            return name
    return None


class ToolReferences(ast.NodeVisitor):
    def __init__(self) -> None:
        self.tools: list[tuple[str, str]] = []
        # Whether the source also calls tools in a way that only running it would reveal.
        self.has_other_calls = False

    def visit(self, node: ast.AST) -> None:
        match node:
            case (
                ast.Attribute(value=owner, attr=tool)
                | ast.Subscript(value=owner, slice=ast.Constant(value=str(tool)))
            ) if server := _server(owner):
                self.tools.append((server, tool))
            case ast.ImportFrom(module=str(module)) if module.startswith("mcp.servers."):
                self.tools += [(module.rpartition(".")[2], alias.name) for alias in node.names]
            case ast.Call(func=helper, args=[ast.Constant(value=str(server)), *rest]) if (
                tool_of_helper := self._tool_of_helper(_name(helper), rest)
            ):
                self.tools.append((server, tool_of_helper))
                for argument in (*rest, *node.keywords):
                    self.visit(argument)
            case _:
                self.has_other_calls |= bool(_server(node)) or _name(node) in _WAYS_TO_ANY_SERVER
                self.generic_visit(node)

    @staticmethod
    def _tool_of_helper(helper: str, arguments: list[ast.expr]) -> str | None:
        match arguments:
            case [ast.Constant(value=str(tool)), *_] if helper == "call_tool":
                return tool
        return _RESOURCE_METHODS.get(helper)


def imported_modules(tree: ast.Module) -> list[str]:
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.append(node.module)
    return modules


def packages_of(modules: Iterable[str]) -> list[str]:
    """Returns the names of the packages that provide `modules`, without importing any."""
    providers = metadata.packages_distributions()
    tops = {module.partition(".")[0] for module in modules}
    # Python 3.10 knows only the packages that list their modules, so try a module's own name too.
    return sorted({package for top in tops for package in providers.get(top, [top])})
