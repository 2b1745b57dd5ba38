"""Search quality and speed. Argument: a folder with `catalog.json` and `queries.json`."""

import json
import sys
from pathlib import Path

from harness import Home, median_seconds, seconds, show

folder = Path(sys.argv[1])
catalog = json.loads((folder / "catalog.json").read_text())
queries = json.loads((folder / "queries.json").read_text())
texts = [query["query"] for query in queries]
PATIENT = {"MCP_BRIDGE_INDEX_TIMEOUT": "600", "MCP_BRIDGE_MAX_OUTPUT": "1000000"}
SEARCH_ALL = f"""
import statistics, time
hits, times = [], []
for text in {texts!r}:
    start = time.perf_counter()
    found = runtime.search_tool_docs_sync(text)
    times.append(time.perf_counter() - start)
    hits.append([[hit["server"], hit["tool"]] for hit in found])
print(json.dumps([hits, statistics.median(times)]))
"""

home = Home(**PATIENT).with_catalog(catalog)
with home.start() as bridge:
    hits, _ = json.loads(bridge.run(SEARCH_ALL))
for k in (1, 5):
    pairs = zip(hits, queries, strict=True)
    score = sum(any(hit in query["relevant"] for hit in found[:k]) for found, query in pairs)
    print(f"hit@{k}: {score / len(queries):.3f} over {len(queries)} queries")

tenfold = {f"{name}-{copy}": server for copy in range(10) for name, server in catalog.items()}
text = json.dumps(tenfold, ensure_ascii=False).encode()
parse = median_seconds(lambda: json.loads(text), 21)
home = Home(**PATIENT).with_catalog(tenfold)
for label in ("starting every server", "from the disk cache"):
    with home.start() as bridge:
        bridge.run("1")
        first = seconds(lambda: bridge.run("len(runtime.search_tool_docs_sync('first'))"))
        _, search = json.loads(bridge.run(SEARCH_ALL))
    print(f"first search, {label}: {show(first)}")
tools = sum(len(server["tools"]) for server in tenfold.values())
print(f"{tools} tools: a search from inside the sandbox takes {show(search)}")
print(f"parsing their JSON takes {show(parse)}, which is {parse / search:.0f} times as long")
