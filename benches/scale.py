"""The same work at the usual size and at ten times that. Argument: a folder with `catalog.json`."""

import json
import sys
import time
from pathlib import Path

from harness import SERVER, Home, entry, median_seconds, seconds, show

catalog = json.loads((Path(sys.argv[1]) / "catalog.json").read_text())
tools = [tool for server in catalog.values() for tool in server["tools"]]


def measure(scale: int) -> dict[str, str]:
    """One unit of `scale` is 50 servers with 527 tools between them, and 1,000 of all else."""
    count = 1000 * scale
    servers = {
        f"server-{n}": {"description": "", "tools": tools[n % 50 :: 50]} for n in range(50 * scale)
    }
    home = Home(MCP_BRIDGE_INDEX_TIMEOUT="600").with_catalog(servers)
    (home.path / "MCPs/bench.json").write_text(json.dumps({"mcpServers": {"bench": entry(SERVER)}}))
    search = "len(await runtime.search_tool_docs('read a file'))"
    with home.start() as bridge:
        figures = {"First search, starting every server": seconds(lambda: bridge.run(search))}
        save = f"for n in range({count}): save_memory(f'key {{n}}', n)"
        figures["Saving the memories"] = seconds(lambda: bridge.run(save))
    started = time.perf_counter()
    with home.start() as bridge:
        figures["Start to `initialize` reply"] = time.perf_counter() - started
        bridge.run("await mcp_bench.echo()")
        gathered = f"len(await asyncio.gather(*(mcp_bench.echo() for _ in range({count}))))"
        for name, code in {
            "First search, from the cache": search,
            "The calls, in turn": f"for n in range({count}): await mcp_bench.echo(n=n)",
            "The calls, gathered": gathered,
            "Listing the memories": "len(list_memories())",
        }.items():
            figures[name] = seconds(lambda code=code: bridge.run(code))
        for name, code in {
            "Warm `print(1)`": "print(1)",
            "Warm `load_memory`": "load_memory('key 1')",
        }.items():
            figures[name] = median_seconds(lambda code=code: bridge.run(code), 1000)
        peak = {"Peak resident memory": f"{bridge.resident_megabytes('VmHWM'):.0f} MB"}
    return {name: show(duration) for name, duration in figures.items()} | peak


usual, tenfold = measure(1), measure(10)
print("| Measure | Usual size | Ten times |\n|---|---|---|")
for name in usual:
    print(f"| {name} | {usual[name]} | {tenfold[name]} |")
