"""Defines `parse`, which has Python read the signatures of some tools of `github`."""

import ast
import inspect

TOOLS = dir(mcp_github)


def parse(start, count):
    tools = TOOLS[start : start + count]
    for tool in tools:
        signature = mcp_github[tool].__doc__.partition("\n")[0]
        function = ast.parse(signature.replace("await mcp_github.", "def ", 1) + ": pass").body[0]
        names = [argument.arg for argument in function.args.args]
        assert names == list(inspect.signature(mcp_github[tool]).parameters), signature
    return len(tools)
