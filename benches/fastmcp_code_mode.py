"""FastMCP's code mode in front of the benchmark server, over one connection that stays open."""

import asyncio

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.experimental.transforms.code_mode import CodeMode
from fastmcp.server import create_proxy
from harness import SERVER


async def main() -> None:
    async with Client(StdioTransport(SERVER[0], SERVER[1:])) as upstream:
        proxy = create_proxy(upstream)
        proxy.add_transform(CodeMode(max_tool_calls=None))
        await proxy.run_async(show_banner=False)


asyncio.run(main())
