"""How fast the console's pages come, with 100,000 runs in the logs and a plan of 10,000 writes."""

import http.cookiejar
import re
import subprocess
import urllib.request
from datetime import datetime, timedelta

from harness import BRIDGE, SERVER, Home, entry, median_seconds, seconds, show

RUNS = 100_000
WRITES = 10_000
TIME = r"\d{4}-\d\d-\d\dT[\d:.]+"
home = Home().configure({"bench": entry(SERVER)})


def fill_logs() -> list[str]:
    """Copies the records of one real run under new IDs, ten to a second, and returns the IDs."""
    with home.start() as bridge:
        code = (
            "for n in range(2):\n    print((await mcp_bench.echo(n=n)).text, 'of the answer' * 8)"
        )
        original = bridge.call("run_python", code=code)["_meta"]["requestId"]
    ids = [f"{number:032x}"[::-1] for number in range(1, RUNS + 1)]
    logs = home.path / "MCPs/logs"
    for path in [logs / "traces.jsonl", *logs.glob("executions-*")]:
        lines = path.read_text()
        times = {it: datetime.fromisoformat(it) for it in re.findall(TIME, lines)}
        with path.open("w") as file:
            for number, id in enumerate(ids):
                copy, age = lines.replace(original, id), timedelta(seconds=(RUNS - number) / 10)
                for text, time in times.items():
                    copy = copy.replace(text, (time - age).isoformat(timespec="milliseconds"))
                file.write(copy)
        print(f"{path.name}: {path.stat().st_size / 1e6:.0f} MB")
    return ids


def request_a_plan() -> str:
    (home.path / "MCPs/policy.toml").write_text("writes = 'ask'")
    with home.start() as bridge:
        bridge.run(
            f"with runtime.plan() as plan:\n"
            f"    for n in range({WRITES}): await mcp_bench.echo(n=n, note='x' * 200)"
        )
        error = bridge.run("try: await plan.apply()\nexcept Exception as error: print(error)")
    return re.findall(r"approve (\w+)", error)[0]


ids, request = fill_logs(), request_a_plan()
console = subprocess.Popen([BRIDGE, "console", "--no-open"], env=home.env, stdout=subprocess.PIPE)
try:
    address = console.stdout.readline().decode().strip()
    cookies = urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)
    print(f"Overview, the first time: {show(seconds(lambda: browser.open(address).read()))}")
    root = browser.open(address).url
    plan = browser.open(f"{root}approvals/{request}").url.removeprefix(root)
    for name, path, expected in (
        ("Overview", "", "Kept out"),
        ("Runs, first page", "runs", "Older runs"),
        ("The newest run", f"runs/{ids[-1]}", "of the answer"),
        ("The oldest run", f"runs/{ids[0]}", "of the answer"),
        ("Runs, a search that finds nothing", "runs?q=absent", "No run matches"),
        ("The plan, last page", f"{plan}&page=50", "page 50 of 50"),
        ("The plan, filtered", f"{plan}&q=9999", f"1 of {WRITES}"),
    ):

        def load(url: str = root + path, expected: str = expected) -> None:
            assert expected in browser.open(url).read().decode(), url

        print(f"{name}: {show(median_seconds(load, 7))}")
finally:
    console.terminate()
