"""`import pandas` in a new session with a granted folder, against a new process on the host.

Usage: imports.py [builtin|docker|podman] [PYTHON]

PYTHON is the host's copy of the sandbox's Python version, and both sides import from the same
installation. Name a Python of another version in `MCP_BRIDGE_PYTHON` to have that one install it.
"""

import os
import statistics
import subprocess
import sys

from harness import BRIDGE, Home, seconds, show

REPEATS = 15
CODE = "import time; start = time.perf_counter(); import pandas; print(time.perf_counter() - start)"


def main() -> None:
    runtime = sys.argv[1] if sys.argv[1:] else "builtin"
    python = sys.argv[2] if sys.argv[2:] else sys.executable
    installer = os.environ.get("MCP_BRIDGE_PYTHON", sys.executable)
    home = Home(MCP_BRIDGE_RUNTIME=runtime, MCP_BRIDGE_PYTHON=installer)
    (home.path / "data").mkdir()

    def command(*arguments: str) -> None:
        subprocess.run([BRIDGE, *arguments], env=home.env, check=True, capture_output=True)

    command("folders", "add", str(home.path / "data"))
    print(f"adding pandas: {show(seconds(lambda: command('packages', 'add', 'pandas')))}")
    packages = {"PYTHONPATH": str(next(home.path.glob("MCPs/packages/cpython*")))}

    def in_a_new_session() -> float:
        # `exec` starts no spare sandbox, which would compete for the cores.
        run = [BRIDGE, "exec", "-"]
        return float(subprocess.check_output(run, env=home.env, input=CODE.encode()))

    def on_the_host() -> float:
        return float(subprocess.check_output([python, "-B", "-c", CODE], env=packages))

    pairs = [(in_a_new_session(), on_the_host()) for _ in range(REPEATS)]
    inside, outside = map(statistics.median, zip(*pairs, strict=True))
    print(f"import pandas: {show(inside)}, host {show(outside)}, ratio {inside / outside:.2f}")


if __name__ == "__main__":
    main()
