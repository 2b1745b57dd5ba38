"""What an idle scheduler with 1,000 schedules costs. It takes about two minutes, on Linux.

Usage: python3 benches/scheduler.py [SECONDS]
"""

import datetime
import json
import subprocess
import sys
import time
from pathlib import Path

from harness import BRIDGE, Client, Home

SCHEDULES = 1000
# The most proposals that one run may make.
PROPOSALS_IN_A_RUN = 10
MOST_PERCENT, MOST_MEGABYTES = 0.1, 30
SECONDS = float(sys.argv[1]) if len(sys.argv) > 1 else 65


class Approver(Client):
    def respond(self, request: dict[str, object]) -> dict[str, object]:
        return {"action": "accept", "content": {"decision": "allow"}}


def add_schedules(home: Home) -> None:
    """Adds them as a model and a person would. None is due within the next two days."""
    weekday = (datetime.date.today() + datetime.timedelta(days=3)).isoweekday()
    with Approver([BRIDGE], home.env, {"elicitation": {}}) as client:
        client.run("def main(): return 1")
        for first in range(0, SCHEDULES, PROPOSALS_IN_A_RUN):
            client.run(
                f"for n in range({first}, {first + PROPOSALS_IN_A_RUN}):\n"
                f"    cron = f'{{n % 60}} {{n % 24}} * * {weekday}'\n"
                "    await runtime.propose_workflow(f'report-{n}', main, cron)"
            )
    listed = subprocess.check_output([BRIDGE, "workflow", "list", "--json"], env=home.env)
    assert sum(bool(workflow["next_run"]) for workflow in json.loads(listed)) == SCHEDULES


def processor_seconds(pid: int) -> float:
    """Reads the process's CPU clock, which also counts the threads that have ended."""
    return time.clock_gettime((~pid << 3) | 2)


def main() -> None:
    home = Home()
    add_schedules(home)
    scheduler = subprocess.Popen([BRIDGE, "scheduler"], env=home.env, cwd=home.path)
    try:
        time.sleep(3)
        before = processor_seconds(scheduler.pid)
        time.sleep(SECONDS)
        percent = 100 * (processor_seconds(scheduler.pid) - before) / SECONDS
        status = Path(f"/proc/{scheduler.pid}/status").read_text()
        megabytes = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    finally:
        scheduler.terminate()
        scheduler.wait()
    print(f"{SCHEDULES} schedules, idle for {SECONDS:.0f} s:")
    print(f"  {percent:.3f}% of a core (the target is under {MOST_PERCENT}%)")
    print(f"  {megabytes:.1f} MB resident at most (the target is under {MOST_MEGABYTES} MB)")
    sys.exit(percent >= MOST_PERCENT or megabytes >= MOST_MEGABYTES)


main()
