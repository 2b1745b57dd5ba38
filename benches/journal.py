"""What a plan's journal costs for each write, beside a bare `fdatasync` loop. Needs `strace`.

Set `TMPDIR` to a folder on the disk to be measured.
"""

import os
import statistics

from harness import BRIDGE, SERVER, Client, Home, entry, seconds, show

WRITES = 1000
CALLS = f"for n in range({WRITES}): await mcp_bench.echo(n=n)"
RECORD = f"with runtime.plan() as plan:\n    {CALLS}"
APPLY = "len(await plan.apply())"
home = Home().configure({"bench": entry(SERVER)})


def sync_loop() -> None:
    with open(home.path / "bare", "ab", buffering=0) as file:
        for _ in range(WRITES):
            file.write(b"x" * 100)
            os.fdatasync(file.fileno())


def one_round(bridge: Client) -> tuple[float, float, float]:
    bridge.run(RECORD)
    return (
        seconds(lambda: bridge.run(APPLY)),
        seconds(lambda: bridge.run(CALLS)),
        seconds(sync_loop),
    )


def count_syncs(*runs: str) -> int:
    log = home.path / "syncs"
    trace = ["strace", "-f", "-o", str(log), "-e", "trace=fsync,fdatasync,sync_file_range", BRIDGE]
    with Client(trace, home.env) as bridge:
        for code in runs:
            bridge.run(code)
    return log.read_text().count("sync(")


with home.start() as bridge:
    rounds = [one_round(bridge) for _ in range(7)]
planned, plain, bare = (statistics.median(times) / WRITES for times in zip(*rounds, strict=True))
syncs = count_syncs(RECORD, APPLY) - count_syncs(RECORD)
print(f"A planned write: {show(planned)}. A plain call: {show(plain)}. A bare sync: {show(bare)}.")
print(f"The journal adds {(planned - plain) / bare:.2f} times a bare sync.")
print(f"Applying {WRITES} writes made {syncs} syncs.")
