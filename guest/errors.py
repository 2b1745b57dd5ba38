"""The exceptions that the sandbox's helpers raise.

The public ones set `__module__`, so that tracebacks name them as code does: `runtime.ToolError`.
"""

from typing import Any


class MCPError(RuntimeError):
    """A request to the bridge or to an MCP server failed."""

    __module__ = "runtime"


class ToolError(MCPError):
    """The tool ran and reported an error. `result` is its whole result."""

    __module__ = "runtime"

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class RunEndedError(MCPError):
    """A task or thread made a request, or was waiting for one, after its run had ended."""


class RecordedError(MCPError):
    """The call was recorded in a plan, so it has no result yet."""

    def __init__(self, answer: tuple[str, int]) -> None:
        message, self.number = answer
        super().__init__(message)


class PolicyError(MCPError):
    """The user's policy, or the user, refused the call. Nothing was sent."""

    __module__ = "runtime"
