"""Search quality and speed, by words and with the search model.

Arguments: a folder with `catalog.json` and `queries.json`, and optionally the model's repository or
folder. The queries in `everyday_queries.json` are for that catalog, and are model-labelled.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from harness import BRIDGE, ROOT, Client, Home, median_seconds, seconds, show

folder, model = Path(sys.argv[1]), sys.argv[2:]
catalog = json.loads((folder / "catalog.json").read_text())
queries = json.loads((folder / "queries.json").read_text())
everyday = json.loads((ROOT / "benches/everyday_queries.json").read_text())
query_sets = {"public": queries} | {f"everyday, {name}": part for name, part in everyday.items()}
PATIENT = {"MCP_BRIDGE_INDEX_TIMEOUT": "600", "MCP_BRIDGE_MAX_OUTPUT": "1000000"}
# No tool has a word like it, so only the model can answer.
PROBE = "len(runtime.search_tool_docs_sync('thunderstorm'))"
SEARCH_ALL = """
import statistics, time
hits, times = [], []
for text in {texts!r}:
    start = time.perf_counter()
    found = runtime.search_tool_docs_sync(text)
    times.append(time.perf_counter() - start)
    hits.append([[hit["server"], hit["tool"]] for hit in found])
print(json.dumps([hits, statistics.median(times)]))
"""


def search_all(bridge: Client, queries: list[dict[str, Any]]) -> tuple[list[Any], float]:
    """Each query's hits, and the median time of a search."""
    printed = bridge.run(SEARCH_ALL.format(texts=[query["query"] for query in queries]))
    return json.loads(printed.splitlines()[0])


def report_quality(method: str, bridge: Client) -> None:
    for name, part in query_sets.items():
        pairs = list(zip(search_all(bridge, part)[0], part, strict=True))
        scores = [
            statistics.mean(any(hit in it["relevant"] for hit in hits[:k]) for hits, it in pairs)
            for k in (1, 5)
        ]
        print(f"{method}, {len(part)} queries, {name}: hit@1 {scores[0]:.3f} hit@5 {scores[1]:.3f}")


def report_offers(bridge: Client) -> None:
    """How often a search by words offers the model, where it has and has not found its tool."""
    for name, part in query_sets.items():
        offers: dict[bool, list[bool]] = {True: [], False: []}
        for query in part:
            hits, *notes = bridge.run(SEARCH_ALL.format(texts=[query["query"]])).splitlines()
            is_found = any(hit in query["relevant"] for hit in json.loads(hits)[0][0])
            offers[is_found].append(any("search-model add" in note for note in notes))
        missed, found = (f"{sum(offers[it])} of {len(offers[it])}" for it in (False, True))
        print(f"{name}: the model is offered for {missed} misses and {found} finds")


def add_model(home: Home) -> None:
    subprocess.run([BRIDGE, "search-model", "add", *model], env=home.env, check=True)


def model_answers(bridge: Client) -> bool:
    return not bridge.run(PROBE).startswith("0")


def await_vectors(bridge: Client) -> None:
    deadline = time.monotonic() + 1800
    while not model_answers(bridge):
        assert time.monotonic() < deadline, "the model never answered"
        time.sleep(0.2)


def quality() -> None:
    home = Home(**PATIENT).with_catalog(catalog)
    with home.start() as bridge:
        report_quality("words", bridge)
        report_offers(bridge)
        assert not model_answers(bridge)
        add_model(home)
        print(f"making the vectors takes {seconds(lambda: await_vectors(bridge)):.1f} s")
        report_quality("blend", bridge)
        names = [tool["name"] for server in catalog.values() for tool in server["tools"]]
        hits, _ = search_all(bridge, [{"query": name} for name in names])
        first = sum(found[0][1] == name for found, name in zip(hits, names, strict=True))
        print(f"{first} of {len(names)} exact names come first")


def first_search(bridge: Client) -> float:
    bridge.run("1")
    return seconds(lambda: bridge.run("len(runtime.search_tool_docs_sync('first'))"))


def speed_of_words(home: Home, tenfold: dict[str, Any]) -> None:
    text = json.dumps(tenfold, ensure_ascii=False).encode()
    parse = median_seconds(lambda: json.loads(text), 21)
    for label in ("starting every server", "from the disk cache"):
        with home.start() as bridge:
            print(f"first search, {label}: {show(first_search(bridge))}")
            _, search = search_all(bridge, queries)
            memory = bridge.resident_megabytes()
    tools = sum(len(server["tools"]) for server in tenfold.values())
    print(f"{tools} tools: a search from the sandbox takes {show(search)}, in {memory:.1f} MB")
    print(f"parsing their JSON takes {show(parse)}, which is {parse / search:.0f} times as long")


def speed_of_the_blend(home: Home) -> None:
    """The time to embed a query is what the model adds to a search among one tool."""
    tool = {"name": "weather", "description": "Storms and rain", "inputSchema": {}}
    tiny = {"sky": {"description": "", "tools": [tool]}}
    plain_home, tiny_home = Home().with_catalog(tiny), Home().with_catalog(tiny)
    add_model(tiny_home)
    add_model(home)
    with home.start() as bridge:
        print(f"first search, with no vectors yet: {show(first_search(bridge))}")
        await_vectors(bridge)
    with home.start() as bridge, plain_home.start() as plain, tiny_home.start() as one_tool:
        print(f"first search, with cached vectors: {show(first_search(bridge))}")
        await_vectors(bridge)
        await_vectors(one_tool)
        # In turns, so that a busy moment slows all three.
        rounds = [
            [search_all(client, [query])[1] for client in (bridge, one_tool, plain)]
            for query in queries
        ]
        memory = bridge.resident_megabytes()
    search, with_model, without = map(statistics.median, zip(*rounds, strict=True))
    embedding = with_model - without
    print(f"with the model a search takes {show(search)}, in {memory:.1f} MB")
    print(f"embedding its query takes {show(embedding)}: a ratio of {search / embedding:.2f}")


quality()
tenfold = {f"{name}-{copy}": server for copy in range(10) for name, server in catalog.items()}
large_home = Home(**PATIENT).with_catalog(tenfold)
speed_of_words(large_home, tenfold)
speed_of_the_blend(large_home)
