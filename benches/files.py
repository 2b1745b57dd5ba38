"""Reading a granted folder, against the same code on the host's Python. Then changing files in a
folder with undo, against a folder with `--no-undo`.

Usage: files.py [builtin|docker|podman] [read|change]
"""

import contextlib
import io
import os
import statistics
import subprocess
import sys
import time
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

CHANGE_REPEATS = 7
CHANGES = {
    "rename": "os.rename(path, path + '.new')",
    "delete": "os.remove(path)",
    "rewrite": "with open(path, 'wb') as file: file.write(b'x' * 4096)",
    "read": "with open(path, 'rb') as file: file.read()",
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


def measure_reading(runtime: str) -> None:
    home = Home(MCP_BRIDGE_RUNTIME=runtime)
    folder = home.path / "data"
    fill(folder)
    subprocess.run([BRIDGE, "folders", "add", folder], env=home.env, check=True)
    with home.start() as client:
        for name, task in TASKS.items():
            inside, outside = compare(client, folder, task)
            print(f"{name}: {show(inside)}, host {show(outside)}, ratio {inside / outside:.2f}")


def time_change(client: Client, folder: Path, change: str) -> float:
    """Times a whole run on new files, so that the work for undo at its end counts too."""
    folder.mkdir()
    for number in range(SMALL_FILES):
        (folder / str(number)).write_bytes(bytes(4096))
    code = f"import os\nfor n in range({SMALL_FILES}):\n path = f'{folder}/{{n}}'\n {change}"
    start = time.perf_counter()
    client.run(code)
    return time.perf_counter() - start


def measure_changes(runtime: str) -> None:
    homes = [Home(MCP_BRIDGE_RUNTIME=runtime) for _ in range(2)]
    for home, options in zip(homes, ([], ["--no-undo"]), strict=True):
        (home.path / "data").mkdir()
        add = [BRIDGE, "folders", "add", home.path / "data", "--write", *options]
        subprocess.run(add, env=home.env, check=True, stdout=subprocess.DEVNULL)
    with homes[0].start() as with_undo, homes[1].start() as without:
        sides = list(zip((with_undo, without), homes, strict=True))
        for name, change in CHANGES.items():
            pairs = [
                [time_change(it, home.path / f"data/{name}{turn}", change) for it, home in sides]
                for turn in range(CHANGE_REPEATS)
            ]
            kept, plain = map(statistics.median, zip(*pairs, strict=True))
            times = f"{show(kept)}, without undo {show(plain)}"
            print(f"{name} {SMALL_FILES} files: {times}, ratio {kept / plain:.2f}")


def main() -> None:
    runtime = sys.argv[1] if sys.argv[1:] else "builtin"
    for name, measure in {"read": measure_reading, "change": measure_changes}.items():
        if sys.argv[2:] in ([], [name]):
            measure(runtime)


if __name__ == "__main__":
    main()
