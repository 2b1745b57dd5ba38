"""`serve` with many users: what HTTP costs, what a user costs, and what one can cost another.

With `throughput`, it measures only the runs a second, for comparing builds.
"""

import json
import multiprocessing
import resource
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from harness import BRIDGE, HELLO, SERVER, Home, entry, median_seconds, seconds, show

CONNECTED_USERS, ACTIVE_USERS, BUSY_USERS = 1000, 100, 50


def run_request(code: str) -> dict[str, Any]:
    call = {"name": "run_python", "arguments": {"code": code, "timeout": 120}}
    return {"id": 1, "method": "tools/call", "params": call}


class User:
    """A blocking client with nothing between it and its one connection, like the stdio one."""

    def __init__(self, port: int, token: str) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._headers = (
            f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        )
        greeting = self.post({"id": 1, "method": "initialize", "params": HELLO}).decode()
        self._headers += f"Mcp-Session-Id: {greeting.split('mcp-session-id: ')[1].split()[0]}\r\n"
        self.post({"method": "notifications/initialized"})

    def send(self, message: dict[str, Any]) -> None:
        body = json.dumps({"jsonrpc": "2.0", **message})
        self._socket.sendall(f"{self._headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())

    def receive(self) -> bytes:
        response = self._socket.recv(1 << 16)
        while b"chunked" in response and not response.endswith(b"0\r\n\r\n"):
            response += self._socket.recv(1 << 16) or sys.exit("the connection was closed")
        return response

    def post(self, message: dict[str, Any]) -> bytes:
        self.send(message)
        return self.receive()

    def ask(self, code: str) -> bytes:
        return self.post(run_request(code))

    def run(self, code: str) -> str:
        result = json.loads(self.ask(code).split(b"data: ")[1].split(b"\n")[0])["result"]
        assert not result["isError"], result
        return result["content"][0]["text"]


@contextmanager
def serving(home: Home, **settings: str) -> Iterator[tuple[int, int]]:
    """Gives the port and the process ID."""
    command, env = [BRIDGE, "serve", "--listen", "127.0.0.1:0"], {**home.env, **settings}
    with subprocess.Popen(command, env=env, stdout=PIPE, stderr=DEVNULL) as process:
        try:
            yield int(process.stdout.readline().split(b":")[2].split(b"/")[0]), process.pid
        finally:
            process.terminate()


def kilobytes(pid: int, field: str = "VmRSS") -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(field + ":")[1].split()[0]) * 1.024


def warm_run(home: Home, token: str) -> None:
    with serving(home, MCP_BRIDGE_MAX_RATE="100000") as (port, _), home.start() as client:
        runs = [client.run, User(port, token).run]
        rounds = [[median_seconds(partial(run, "print(1)"), 200) for run in runs] for _ in range(9)]
    stdio, http = map(statistics.median, zip(*rounds, strict=True))
    print(f"warm run: {show(http)} over HTTP, {show(stdio)} over stdio, {http / stdio:.2f}")


def crowd(home: Home, tokens: list[str]) -> None:
    def work(user: User) -> None:
        assert user.run("print((await mcp_bench.echo(n=7)).data['n'])") == "7"

    with serving(home) as (port, pid), ThreadPoolExecutor(ACTIVE_USERS) as threads:
        work(User(port, tokens[0]))
        before = kilobytes(pid)
        users = [User(port, token) for token in tokens[1:]]
        connected = (kilobytes(pid) - before) / len(users)
        took = seconds(lambda: list(threads.map(work, users[:ACTIVE_USERS])))
        # A user has one connection, so only one thread may act for them.
        list(threads.map(lambda user: [work(user) for _ in range(20)], users[:ACTIVE_USERS]))
        for user in users:
            assert b'"result"' in user.post({"id": 1, "method": "ping"})
        peak = kilobytes(pid, "VmHWM") / 1000
    print(
        f"{len(users)} connected users: {connected:.0f} KB each, no failure, {peak:.0f} MB at most"
    )
    print(f"{ACTIVE_USERS} of them at once, each with a new sandbox and server: {took:.1f} s")


def throughput(home: Home, tokens: list[str]) -> None:
    """One thread keeps a request of every user in flight, so that the client costs little."""
    with serving(home, MCP_BRIDGE_MAX_RATE="100000") as (port, _):
        users = [User(port, token) for token in tokens[:BUSY_USERS]]
        for user in users:
            user.run("1")

        def one_round() -> None:
            for user in users:
                user.send(run_request("print(1)"))
            assert all(b'"isError":false' in user.receive() for user in users)

        rate = len(users) / median_seconds(one_round, 200)
    print(f"{len(users)} busy users: {rate:.0f} runs a second")


def flood(port: int, token: str, code: str, stop: Any, statuses: Any) -> None:
    def insist(user: User) -> Counter[bytes]:
        seen: Counter[bytes] = Counter()
        while not stop.is_set():
            seen[user.ask(code)[9:12]] += 1
        return seen

    users = [User(port, token) for _ in range(4)]
    with ThreadPoolExecutor(len(users)) as threads:
        statuses.put(sum(threads.map(insist, users), Counter()))


def paced(action: Callable[[], object]) -> list[float]:
    """Within the default rate, as a model's runs are."""
    return sorted((time.sleep(0.025), seconds(action))[1] for _ in range(300))


def neighbour(home: Home, tokens: list[str], name: str, code: str) -> None:
    with serving(home) as (port, _):
        quiet = User(port, tokens[0])
        quiet.run("1")
        alone = paced(lambda: quiet.run("print(1)"))
        stop, statuses = multiprocessing.Event(), multiprocessing.SimpleQueue()
        other = multiprocessing.Process(target=flood, args=(port, tokens[1], code, stop, statuses))
        other.start()
        time.sleep(3)
        beside = paced(lambda: quiet.run("print(1)"))
        stop.set()
        answers = {status.decode(): count for status, count in statuses.get().items()}
        other.join()
    medians = f"{show(beside[150])} against {show(alone[150])}, {beside[150] / alone[150]:.2f}"
    print(f"beside a flood of {name}: {medians}; 99th percentile {show(beside[296])}; {answers}")


def main() -> None:
    home = Home().configure({"bench": entry(SERVER)})
    is_short, most_files = "throughput" in sys.argv, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    count = BUSY_USERS if is_short else CONNECTED_USERS + 1
    add = [[BRIDGE, "token", "add", f"user-{number}"] for number in range(count)]
    tokens = [subprocess.run(it, env=home.env, capture_output=True).stdout.decode() for it in add]
    tokens = [token.strip() for token in tokens]
    throughput(home, tokens)
    if is_short:
        return
    warm_run(home, tokens[0])
    crowd(home, tokens)
    neighbour(home, tokens, "requests", "print(1)")
    neighbour(home, tokens, "8 MiB results", "len((await mcp_bench.big(size=8 << 20)).text)")


if __name__ == "__main__":
    main()
