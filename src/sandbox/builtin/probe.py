"""Runs on the host and prints where this interpreter's own files are. Argument: the guest."""

import os
import sys
from importlib.machinery import SourceFileLoader

if sys.hexversion < 0x030A0000:
    sys.exit("Python " + sys.version.split()[0] + " is too old")


def base_executable() -> str:
    """A virtual environment's `python` is a link to, or a copy of, another."""
    executable = os.path.realpath(sys.executable)
    if sys.prefix != sys.base_prefix and executable.startswith(os.path.realpath(sys.prefix) + "/"):
        name = f"python{sys.version_info.major}.{sys.version_info.minor}{sys.abiflags}"
        return os.path.realpath(os.path.join(sys.base_prefix, "bin", name))
    return executable


def existing(paths: "list[str]") -> "list[str]":
    return sorted({os.path.realpath(path) for path in paths if os.path.isdir(path)})


def describe() -> "list[str]":
    # Never a whole prefix, which may be `~/.local`, and not `sys.path`, where an editable install
    # may have put a whole project.
    libraries = [os.path.join(sys.base_prefix, name) for name in ("lib", sys.platlibdir)]
    packages = []
    if sys.prefix != sys.base_prefix:
        import sysconfig

        packages = [sysconfig.get_path(name) for name in ("purelib", "platlib")]
    return [
        *("library=" + path for path in existing(libraries)),
        *("site=" + path for path in existing(packages)),
        "executable=" + base_executable(),
    ]


def guest_modules() -> "list[str]":
    """The paths of the guest's source files, except those in `pod/`, which only pods run."""
    paths = []
    for folder, subfolders, files in os.walk(sys.argv[1] + "/guest"):
        subfolders[:] = (name for name in subfolders if name not in ("pod", "__pycache__"))
        paths += [f"{folder}/{name}" for name in files if name.endswith(".py")]
    return paths


def urgency(module: str) -> "tuple[int, int]":
    """A starting sandbox compiles what it finds no bytecode for. So that no module is compiled
    twice, those that it imports last come first here, and among them the largest."""
    ranks = {"loop": 3, "saved_tools": 2, "api": 1}
    return ranks.get(module.split("/")[-2], 0), os.path.getsize(module)


modules = sorted(guest_modules(), key=urgency, reverse=True)
fields = describe()
# Not JSON, whose import takes as long as all the rest. With the end of it, a sandbox starts.
os.write(1, os.fsencode("\0".join(["", *fields, ""])))
os.close(1)
# `compileall` is not used, since its import takes a quarter as long as the work.
os.umask(0o022)
for module in modules:
    SourceFileLoader("guest", module).get_code("guest")
# A normal exit would flush the stdout that is closed.
os._exit(0)
