"""The bridge beside its floors and its peers, all measured in this one run.

Needs `mcp`, `fastmcp[code-mode]` and `pydantic-monty`. With `podman` or `docker`, it measures that
engine instead. With `shapes`, it measures only the calls from which a return type is learned.
"""

import asyncio
import functools
import http.server
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import mcp
from harness import ROOT, SERVER, Client, Home, entry, median_seconds, seconds, show
from pydantic_monty import Monty

IMPORTS = "import asyncio, json"
BIG = 8 << 20
FASTMCP = [sys.executable, str(ROOT / "benches/fastmcp_code_mode.py")]
TIME_CALLS = """
import statistics, time
times = []
for n in range(3000):
    start = time.perf_counter()
    await mcp_bench.echo(n=n)
    times.append(time.perf_counter() - start)
statistics.median(times)
"""
home = Home().configure({"bench": entry(SERVER)})


def row(
    measure: str, ours: float, floor: str, theirs: float, target: float | None, peer: str = ""
) -> None:
    ratio = ours / theirs
    verdict = f"{target}: {'met' if ratio <= target else 'MISSED'}" if target else ""
    cells = [
        measure,
        show(ours),
        f"{floor}: {show(theirs)}",
        f"{ratio:.2f}",
        verdict,
    ]
    print("|", " | ".join([*cells, peer]), "|", flush=True)


def command_seconds(command: list[str], repeats: int) -> float:
    return median_seconds(lambda: subprocess.run(command, check=True, cwd="/"), repeats)


def by_turns(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """Each one's median. The machine's speed drifts by more than some of them differ."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def python_seconds(code: str) -> float:
    return command_seconds([sys.executable, "-c", code], 1)


def on_fresh_bridges(measure: Callable[[Client], float], repeats: int, **settings: str) -> float:
    def once() -> float:
        with home.start(**settings) as bridge:
            return measure(bridge)

    return statistics.median(once() for _ in range(repeats))


def in_an_empty_folder(measure: Callable[[Client], float]) -> float:
    with tempfile.TemporaryDirectory() as state:
        return on_fresh_bridges(measure, 1, MCP_BRIDGE_STATE_DIR=state)


def first_run(bridge: Client) -> float:
    return seconds(lambda: bridge.run("print(1)"))


def proxied_call(bridge: Client) -> float:
    return float(bridge.run(TIME_CALLS))


def with_a_spare(bridge: Client, before: str, session: str) -> float:
    bridge.request("tools/call", {"name": "run_python", "arguments": {"code": before}})
    time.sleep(0.3)
    return seconds(lambda: bridge.run("print(1)", session=session))


def start_to_initialize() -> float:
    started = time.perf_counter()
    with home.start():
        return time.perf_counter() - started


async def official_client_call() -> float:
    server = mcp.StdioServerParameters(command=SERVER[0], args=SERVER[1:])
    async with mcp.Client(server, mode="legacy") as client:
        times = []
        for n in range(2000):
            start = time.perf_counter()
            await client.call_tool("echo", {"n": n})
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def launch_to_first_result() -> float:
    started = time.perf_counter()
    with home.start() as bridge:
        bridge.run("print(1)")
        return time.perf_counter() - started


def launch_of_fastmcp() -> float:
    started = time.perf_counter()
    with Client(FASTMCP) as peer:
        peer.call("execute", code="return 1")
        return time.perf_counter() - started


@functools.cache
def fastmcp() -> dict[str, float]:
    started = time.perf_counter()
    with Client(FASTMCP) as peer:
        figures = {"start": time.perf_counter() - started}

        def run(code: str, repeats: int) -> float:
            return median_seconds(lambda: peer.call("execute", code=code), repeats)

        figures["warm"] = run("return 1", 101)
        calls = "for n in range(40):\n    await call_tool('echo', {'n': n})\nreturn 1"
        figures["call"] = (run(calls, 9) - figures["warm"]) / 40
        slow = "[call_tool('slow', {'ms': 200}) for _ in range(50)]"
        figures["parallel"] = run(f"import asyncio\nawait asyncio.gather(*{slow})\nreturn 1", 3)
        figures["big"] = run(f"await call_tool('big', {{'size': {BIG}}})\nreturn 1", 5)
        figures["megabytes"] = peer.resident_megabytes()
    return figures


def peer(figure: str) -> str:
    return show(fastmcp()[figure])


class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")


def cpu_seconds(pid: int, descendants: bool = True) -> float:
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    children = [int(child) for task in tasks for child in (task / "children").read_text().split()]
    own = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
    return own + (sum(map(cpu_seconds, children)) if descendants else 0)


def profile_a_call(bridge: Client) -> str:
    def used() -> list[float]:
        return [cpu_seconds(bridge.process.pid, descendants) for descendants in (False, True)]

    before = used()
    bridge.run("for n in range(10_000): await mcp_bench.echo(n=n)")
    own, total = ((end - start) / 10_000 for start, end in zip(before, used(), strict=True))
    return f"CPU per call: bridge {show(own)}, sandbox and server {show(total - own)}."


def measure_starts() -> None:
    on_fresh_bridges(first_run, 1)
    start, python = by_turns(41, start_to_initialize, lambda: python_seconds("pass"))
    row("Start to `initialize` reply", start, "`python3 -c pass`", python, 0.35, peer("start"))
    empty, imports = by_turns(
        41, lambda: in_an_empty_folder(first_run), lambda: python_seconds(IMPORTS)
    )
    row("First run, empty state folder", empty, f"`{IMPORTS}`", imports, 1.3)
    first, imports = by_turns(
        21, lambda: on_fresh_bridges(first_run, 1), lambda: python_seconds(IMPORTS)
    )
    row("First run, filled cache", first, f"`{IMPORTS}`", imports, None)
    launch, theirs = by_turns(7, launch_to_first_result, launch_of_fastmcp)
    row("Launch to the first result", launch, "FastMCP", theirs, None)
    for measure, before, session in (
        ("New session, spare ready", "1", "new"),
        ("Run after a kill, spare ready", "import os; os.kill(os.getpid(), 9)", "default"),
    ):
        adopted = on_fresh_bridges(
            functools.partial(with_a_spare, before=before, session=session), 7
        )
        row(measure, adopted, "first run", first, 0.1)


def measure_monty(bridge: Client, direct: Client) -> None:
    """Monty is a library, so no MCP request reaches it. Its calls go to the same server as ours."""
    tools = {"echo": lambda n: direct.call("echo", n=n)}
    with Monty() as pool, pool.checkout(limits={"max_suspensions": 10**6}) as session:

        def run(code: str) -> float:
            return seconds(lambda: session.feed_run(code, external_lookup=tools))

        warm, its_warm, call, its_call = by_turns(
            9,
            lambda: median_seconds(lambda: bridge.run("print(1)"), 500),
            lambda: statistics.median(run("1") for _ in range(500)),
            lambda: proxied_call(bridge),
            lambda: run("for n in range(500): echo(n)") / 500,
        )
    row("Warm run", warm, "Monty", its_warm, None)
    row("One call", call, "Monty", its_call, None)


def measure_calls() -> None:
    with Client(SERVER) as direct, home.start() as bridge:
        bridge.run("await mcp_bench.echo()")
        time.sleep(0.3)
        pipe, warm, call, official = by_turns(
            9,
            lambda: median_seconds(lambda: direct.call("echo", n=1), 2000),
            lambda: median_seconds(lambda: bridge.run("print(1)"), 500),
            lambda: proxied_call(bridge),
            lambda: asyncio.run(official_client_call()),
        )
        row("Warm `print(1)`", warm, "pipe", pipe, None, peer("warm"))
        row("One proxied call, builtin", call, "pipe", pipe, None, peer("call"))
        row("The same", call, "official client", official, 1)
        measure_monty(bridge, direct)
        profile = profile_a_call(bridge)
        one = median_seconds(lambda: bridge.run("await mcp_bench.slow(ms=200)"), 5)
        gather = "len(await asyncio.gather(*(mcp_bench.slow(ms=200) for _ in range(50))))"
        row(
            "50 parallel 200 ms calls",
            median_seconds(lambda: bridge.run(gather), 5),
            "one call",
            one,
            1.25,
            peer("parallel"),
        )
        megabytes = bridge.resident_megabytes()
        big = median_seconds(lambda: bridge.run(f"len(await mcp_bench.big(size={BIG}))"), 15)
        row(
            "An 8 MiB result",
            big,
            "read directly",
            median_seconds(lambda: direct.call("big", size=BIG), 15),
            2.5,
            peer("big"),
        )
        time.sleep(12)
        before = cpu_seconds(bridge.process.pid)
        time.sleep(10)
        idle = cpu_seconds(bridge.process.pid) - before
        after = bridge.resident_megabytes()
    memory = f"Resident memory: {megabytes:.1f} MB, and {after:.1f} MB after the large results"
    collector = http.server.HTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{collector.server_port}"
    exporting = on_fresh_bridges(proxied_call, 7, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint)
    row("One call, OTLP export on", exporting, "off", on_fresh_bridges(proxied_call, 7), 1.2)
    print(f"\n{memory} (FastMCP: {fastmcp()['megabytes']:.0f} MB).")
    print(f"Idle for 10 s, the bridge, its sandboxes and its server used {show(idle)} of CPU.")
    print(profile)


def measure_learning() -> None:
    """Run it on a build from before shapes were learned too, to see what they cost."""

    def after_a_rest(action: Callable[[], object]) -> float:
        # The bridge learns from one large result of a tool each second: these are all such.
        return statistics.median(time.sleep(1.1) or seconds(action) for _ in range(9))

    with Client(SERVER) as direct, home.start() as bridge:
        pipe = median_seconds(lambda: direct.call("echo", n=1), 5000)
        call = statistics.median(proxied_call(bridge) for _ in range(5))
        row("One call, learned from", call, "pipe", pipe, None)
        for tool, content in (("big", "text"), ("rows", "JSON rows")):
            code = f"len(await mcp_bench.{tool}(size={BIG}))"
            ours = after_a_rest(functools.partial(bridge.run, code))
            floor = after_a_rest(functools.partial(direct.call, tool, size=BIG))
            row(f"8 MiB of {content}, each learned from", ours, "read directly", floor, 2.5)
        print(bridge.run("for it in runtime.query_tool_docs_sync('bench'): print(it['signature'])"))


def measure_containers(engine: str) -> None:
    locked_down = (
        "run --rm -i --network=none --read-only --cap-drop=ALL --security-opt=no-new-privileges "
        "--user=65534:65534 --memory=512m --pids-limit=128 --tmpfs=/tmp --tmpfs=/workspace"
    )
    image = os.environ.get("MCP_BRIDGE_IMAGE", "python:3.14-slim")
    own = command_seconds([engine, *locked_down.split(), image, "python3", "-c", IMPORTS], 7)
    row(
        f"First run, {engine}",
        on_fresh_bridges(first_run, 7, MCP_BRIDGE_RUNTIME=engine),
        f"`{engine} run`",
        own,
        1.3,
    )
    row(
        f"One proxied call, {engine}",
        on_fresh_bridges(proxied_call, 3, MCP_BRIDGE_RUNTIME=engine),
        "FastMCP",
        fastmcp()["call"],
        0.2,
    )


print(
    "| Measure | mcp-bridge | Compared with | Ratio | Target | FastMCP |\n|---|---|---|---|---|---|"
)
if sys.argv[1:] == ["shapes"]:
    measure_learning()
elif sys.argv[1:]:
    measure_containers(sys.argv[1])
else:
    measure_starts()
    measure_calls()
    measure_learning()
