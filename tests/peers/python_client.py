"""Runs code through the official Python client. Arguments: the bridge, the mode, the code."""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters, types

bridge, mode, code = sys.argv[1:]
questions = []


async def approve(_context, question):
    questions.append(question.message)
    return types.ElicitResult(action="accept", content={"decision": "allow"})


async def main():
    server = StdioServerParameters(command=bridge, env=dict(os.environ))
    async with Client(server, mode=mode, elicitation_callback=approve) as client:
        tools = await client.list_tools()
        result = await client.call_tool("run_python", {"code": code})
        report = {
            "version": client.protocol_version,
            "tools": [tool.name for tool in tools.tools],
            "text": result.content[0].text,
            "questions": questions,
        }
    print(json.dumps(report))


asyncio.run(main())
