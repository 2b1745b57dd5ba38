"""Stands in for Docker Desktop's named pipe, and for its translation of Windows paths.

Wine has no Unix sockets, so there are two halves with a port on loopback between them:

    python docker_desktop.py PORT SOCKET DRIVE   on Linux; DRIVE is the folder that is `C:`
    python docker_desktop.py PORT                under Wine
"""

import asyncio
import contextlib
import json
import re
import sys

PORT = int(sys.argv[1])


async def copy(source, sink):
    while data := await source.read(1 << 16):
        sink.write(data)
        await sink.drain()


def on_linux(path):
    assert path.startswith("C:\\"), f"{path} is no Windows path"
    return sys.argv[3] + path[2:].replace("\\", "/")


def translate(body):
    container = json.loads(body)
    host = container["HostConfig"]
    binds = (bind.rsplit(":", 2) for bind in host["Binds"])
    host["Binds"] = [":".join([on_linux(source), *rest]) for source, *rest in binds]
    for mount in host["Mounts"]:
        mount["Source"] = on_linux(mount["Source"])
    return json.dumps(container).encode()


async def copy_requests(source, sink):
    while True:
        head = await source.readuntil(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        body = await source.readexactly(int(length[1])) if length else b""
        if b"/containers/create" in head:
            body = translate(body)
            head = head.replace(length[0], b"content-length: %d" % len(body))
        sink.write(head + body)
        if b"\nupgrade:" in head.lower():
            return await copy(source, sink)


async def join(client, engine, copy_to_engine):
    async def then_close(copying, sink):
        with contextlib.closing(sink), contextlib.suppress(EOFError, OSError):
            await copying

    await asyncio.gather(
        then_close(copy_to_engine(client[0], engine[1]), engine[1]),
        then_close(copy(engine[0], client[1]), client[1]),
    )


async def main():
    async def from_the_pipe(*client):
        await join(client, await asyncio.open_connection("127.0.0.1", PORT), copy)

    async def from_the_port(*client):
        await join(client, await asyncio.open_unix_connection(sys.argv[2]), copy_requests)

    if sys.platform == "win32":
        await asyncio.get_running_loop().start_serving_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), from_the_pipe),
            r"\\.\pipe\docker_engine",
        )
    else:
        await asyncio.start_server(from_the_port, "127.0.0.1", PORT)
    print("ready", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
