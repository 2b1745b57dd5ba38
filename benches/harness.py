"""What the benchmarks share: a plain client for the release binary, and a throw-away home."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BRIDGE = os.environ.get("BRIDGE", str(ROOT / "target/release/mcp-bridge"))
SERVER = [sys.executable, "-S", str(ROOT / "benches/server.py")]
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}


class Client:
    """A blocking MCP client with nothing between it and the pipe."""

    def __init__(
        self,
        command: Sequence[str],
        env: dict[str, str] | None = None,
        capabilities: dict[str, Any] | None = None,
    ) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, cwd="/"
        )
        self.greeting = self.request("initialize", {**HELLO, "capabilities": capabilities or {}})
        self._send({"method": "notifications/initialized"})

    def _send(self, message: dict[str, Any]) -> None:
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method: str, params: dict[str, Any]) -> Any:
        self._send({"id": 1, "method": method, "params": params})
        while "method" in (message := json.loads(self.process.stdout.readline())):
            if "id" in message:
                self._send({"id": message["id"], "result": self.respond(message)})
        return message["result"]

    def respond(self, request: dict[str, Any]) -> dict[str, Any]:
        """Answers a request of the server's, which only a client with capabilities gets."""
        raise AssertionError(f"unexpected request: {request}")

    def call(self, tool: str, **arguments: Any) -> Any:
        result = self.request("tools/call", {"name": tool, "arguments": arguments})
        assert not result.get("isError"), result
        return result

    def run(self, code: str, **arguments: Any) -> str:
        return self.call("run_python", code=code, timeout=120, **arguments)["content"][0]["text"]

    def resident_megabytes(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(field + ":")[1].split()[0]) * 1024 / 1e6

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.stdin.close()
        self.process.wait()


class Home:
    def __init__(self, **settings: str) -> None:
        self._directory = tempfile.TemporaryDirectory()
        self.path = Path(self._directory.name)
        (self.path / "MCPs").mkdir()
        ours = {"MCP_BRIDGE_RUNTIME": "builtin", "MCP_BRIDGE_PYTHON": sys.executable}
        self.env = {**os.environ, "HOME": str(self.path), **ours, **settings}

    def configure(self, servers: dict[str, Any]) -> "Home":
        (self.path / "MCPs/servers.json").write_text(json.dumps({"mcpServers": servers}))
        return self

    def with_catalog(self, catalog: dict[str, Any]) -> "Home":
        """One server for each entry of `{name: {description, tools}}`."""
        servers = {}
        for number, (name, server) in enumerate(catalog.items()):
            tools = self.path / f"tools-{number}.json"
            tools.write_text(json.dumps(server["tools"]))
            servers[name] = {**entry([*SERVER, str(tools)]), "description": server["description"]}
        return self.configure(servers)

    def start(self, **settings: str) -> Client:
        return Client([BRIDGE], {**self.env, **settings})


def entry(command: Sequence[str]) -> dict[str, Any]:
    return {"command": command[0], "args": list(command[1:])}


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median_seconds(action: Callable[[], object], repeats: int) -> float:
    return statistics.median(seconds(action) for _ in range(repeats))


def show(duration: float) -> str:
    return f"{duration * 1e6:.0f} µs" if duration < 1e-3 else f"{duration * 1e3:.1f} ms"
