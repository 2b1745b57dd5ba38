"""The time to load an OpenAPI description, against the time to parse its JSON.

Argument: the description, by default GitHub's from `.ci/install-tools`. No request is sent.
"""

import gc
import json
import statistics
import sys
from pathlib import Path

from harness import ROOT, Home, seconds, show

REPEATS = 11
GITHUB = ROOT / ".ci/tools/github-24.0.0/api.github.com.json"
description = Path(sys.argv[1]).resolve() if sys.argv[1:] else GITHUB
content = description.read_bytes()
# The collector would only slow the yardstick down.
gc.disable()


def parse() -> float:
    trees = []
    return seconds(lambda: trees.append(json.loads(content)))


def load() -> tuple[float, int, float]:
    """From the file to tools that can be called and are cached, in a bridge that has no cache."""
    entry = {"openapi": str(description), "baseUrl": "http://127.0.0.1:9"}
    home = Home().configure({"api": entry})
    with home.start() as bridge:
        bridge.run("1")
        # This starts the server, and asks it nothing.
        duration = seconds(lambda: bridge.run("await runtime.list_resources('api')"))
        return duration, int(bridge.run("len(dir(mcp_api))")), bridge.resident_megabytes("VmHWM")


parses, loads = zip(*((parse(), load()) for _ in range(REPEATS)), strict=True)
parsing, loading = statistics.median(parses), statistics.median(run[0] for run in loads)
_, tools, peak = loads[-1]
print("| Tools | Load | `json.loads` | Ratio | Target | Peak resident memory |")
print("|---|---|---|---|---|---|")
print(
    f"| {tools} | {show(loading)} | {show(parsing)} | {loading / parsing:.2f} | 2 | {peak:.0f} MB |"
)
