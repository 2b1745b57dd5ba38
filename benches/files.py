"""Reading a granted folder, against the same code on the host's Python.

Usage: files.py [builtin|docker|podman]
"""

import contextlib
import io
import os
import statistics
import subprocess
import sys
from pathlib import Path

from harness import BRIDGE, Client, Home, show

CSV_BYTES = 200_000_000
SMALL_FILES = 2000
REPEATS = 31
TASKS = {
    "200 MB in 1 MiB blocks": """
with open(folder + "/sales.csv", "rb") as file:
    while file.read(1 << 20): pass""",
    "200 MB by lines": """
with open(folder + "/sales.csv") as file:
    sum(1 for _ in file)""",
    f"{SMALL_FILES} files of 4 KiB": f"""
for number in range({SMALL_FILES}):
    with open(f"{{folder}}/{{number}}", "rb") as file: file.read()""",
}


def fill(folder: Path) -> None:
    folder.mkdir()
    rows = "".join(f"{row},2026-01-{row % 28 + 1:02},item-{row % 97},9.5\n" for row in range(10**5))
    with (folder / "sales.csv").open("w") as file:
        while file.tell() < CSV_BYTES:
            file.write(rows)
        file.truncate(CSV_BYTES)
        os.fsync(file)
    for number in range(SMALL_FILES):
        (folder / str(number)).write_bytes(bytes(4096))


def on_the_host(code: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, {})
    return printed.getvalue()


def compare(client: Client, folder: Path, task: str) -> tuple[float, float]:
    """The two take turns, and each times itself."""
    code = f"import time\nfolder, start = {str(folder)!r}, time.perf_counter(){task}\n"
    code += "print(time.perf_counter() - start)"
    pairs = [(float(client.run(code)), float(on_the_host(code))) for _ in range(REPEATS)]
    inside, outside = map(statistics.median, zip(*pairs, strict=True))
    return inside, outside


def main() -> None:
    home = Home(MCP_BRIDGE_RUNTIME=sys.argv[1] if sys.argv[1:] else "builtin")
    folder = home.path / "data"
    fill(folder)
    subprocess.run([BRIDGE, "folders", "add", folder], env=home.env, check=True)
    with home.start() as client:
        for name, task in TASKS.items():
            inside, outside = compare(client, folder, task)
            print(f"{name}: {show(inside)}, host {show(outside)}, ratio {inside / outside:.2f}")


if __name__ == "__main__":
    main()
