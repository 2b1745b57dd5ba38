"""What a pod costs: `.ci/cluster with python3 benches/pods.py`.

It needs `kubectl`, and a kubeconfig with a client certificate.
"""

import base64
import json
import os
import socket
import ssl
import statistics
import subprocess
import time
from typing import Any
from urllib.parse import urlencode, urlsplit

from harness import SERVER, Client, Home, entry, median_seconds, seconds, show

NAMESPACE = os.environ["MCP_BRIDGE_KUBERNETES_NAMESPACE"]
STARTS, ROUNDS, CALLS, SESSIONS = 3, 5, 100, 4
ECHO = "import os\nwhile data := os.read(0, 65536): os.write(1, data)"
TIME_CALLS = f"""
import time
times = []
for n in range({CALLS}):
    start = time.perf_counter()
    await mcp_bench.echo(n=n)
    times.append(time.perf_counter() - start)
sorted(times)[{CALLS // 2}]
"""


def kubectl(*arguments: str) -> Any:
    command = ["kubectl", "--namespace", NAMESPACE, *arguments, "--output=json"]
    return json.loads(subprocess.check_output(command))


class BareExec:
    """An `exec` of an echo, with nothing between this process and the WebSocket."""

    def __init__(self, pod: str, home: Home) -> None:
        config = kubectl("config", "view", "--raw", "--minify", "--flatten")
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        parts = (user["client-certificate-data"], user["client-key-data"])
        (identity := home.path / "identity.pem").write_bytes(b"".join(map(base64.b64decode, parts)))
        context = ssl.create_default_context(cadata=authority)
        context.load_cert_chain(identity)
        server = urlsplit(cluster["server"])
        plain = socket.create_connection((server.hostname, server.port or 443))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = context.wrap_socket(plain, server_hostname=server.hostname).makefile("rwb")
        query = urlencode({"stdin": 1, "stdout": 1, "command": ["python3", "-Sc", ECHO]}, True)
        request = (
            f"GET /api/v1/namespaces/{NAMESPACE}/pods/{pod}/exec?{query} HTTP/1.1\r\n"
            f"Host: {server.netloc}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
            f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n"
            "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: v5.channel.k8s.io\r\n\r\n"
        )
        self._send(request.encode())
        assert b" 101 " in (status := self._file.readline()), status
        while self._file.readline().strip():
            pass

    def _send(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()

    def round_trip(self) -> None:
        line = b"x" * 80
        # A binary frame, masked with zeros, for the channel of stdin.
        self._send(bytes([0x82, 0x80 | len(line) + 1]) + bytes(5) + line)
        while self._file.read(self._file.read(2)[1])[1:] != line:
            pass


def new_home(spares: int) -> Home:
    home = Home(
        MCP_BRIDGE_RUNTIME="kubernetes",
        MCP_BRIDGE_KUBERNETES_SPARES=str(spares),
        MCP_BRIDGE_MAX_SESSIONS=str(SESSIONS + 1),
        MCP_BRIDGE_LOG_LEVEL="debug",
    )
    return home.configure({"bench": entry(SERVER)})


def new_session(client: Client, name: object) -> float:
    return seconds(lambda: client.run("1", session=str(name)))


def starts_and_memory() -> float:
    home = new_home(spares=0)
    with home.start() as client:
        new_session(client, "first")
        before = client.resident_megabytes("RssAnon")
        start = statistics.median(new_session(client, number) for number in range(SESSIONS))
        each = (client.resident_megabytes("RssAnon") - before) / SESSIONS
        print(f"A new session in a new pod: {show(start)}")
        print(f"The bridge's memory for an idle session: {each * 1000:.0f} kB")
    return start


def spares(start: float) -> None:
    home, times = new_home(spares=1), []
    with home.start() as client:
        new_session(client, "first")
        for number in range(STARTS):
            log = home.path / "MCPs/logs/bridge.log"
            while log.read_text().count("A spare pod is ready") <= number:
                time.sleep(0.1)
            times.append(new_session(client, number))
    spare = statistics.median(times)
    print(f"A new session from a spare: {show(spare)}, {spare / start:.3f} of that (target 0.1)")


def calls() -> None:
    home = new_home(spares=0)
    with home.start() as client:
        client.run("await mcp_bench.echo(n=0)")
        pods = kubectl("get", "pods", "--sort-by=.metadata.creationTimestamp")["items"]
        bare = BareExec(pods[-1]["metadata"]["name"], home)
        # In turns, so that both meet the same load.
        rounds = [
            (float(client.run(TIME_CALLS)), median_seconds(bare.round_trip, CALLS))
            for _ in range(ROUNDS)
        ]
    call, trip = map(statistics.median, zip(*rounds, strict=True))
    print(f"A tool call: {show(call)}, {call / trip:.2f} round trips of {show(trip)} (target 2)")


if __name__ == "__main__":
    spares(starts_and_memory())
    calls()
