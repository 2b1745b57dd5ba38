"""Reads a container's limits from cgroups, since engines may claim limits that they ignore."""


def _words(*paths: str) -> list[str]:
    """Returns the words of the first file that exists. Its name differs in cgroups v2 and v1."""
    for path in paths:
        try:
            with open("/sys/fs/cgroup/" + path) as file:
                return file.read().split()
        except OSError:
            continue
    return []


def _limit(*paths: str) -> int | None:
    words = _words(*paths)
    return int(words[0]) if words and words[0].isdigit() else None


def limits_in_force() -> dict[str, int | None]:
    return {
        "memory_bytes": _limit("memory.max", "memory/memory.limit_in_bytes"),
        "pids": _limit("pids.max", "pids/pids.max"),
        "cpu_quota": _limit("cpu.max", "cpu/cpu.cfs_quota_us"),
    }


def has_killed_for_memory() -> bool:
    words = _words("memory.events", "memory/memory.oom_control")
    return dict(zip(words[::2], words[1::2], strict=False)).get("oom_kill", "0") != "0"
