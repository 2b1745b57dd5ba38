"""Runs on the host and prints where this interpreter's own files are. Argument: the guest."""

import os
import sys
from importlib.machinery import SourceFileLoader

if sys.hexversion < 0x030A0000:
    sys.exit("Python " + sys.version.split()[0] + " is too old")


def compile_in_a_child(paths: "list[str]") -> int:
    """Not by `compileall`, whose import takes a quarter as long as the work."""
    child = os.fork()
    if not child:
        try:
            os.umask(0o022)
            for path in paths:
                SourceFileLoader("guest", path).get_code("guest")
        finally:
            os._exit(0)
    return child


def base_executable(version: str) -> str:
    """A virtual environment's `python` is a link to, or a copy of, another."""
    executable = os.path.realpath(sys.executable)
    if sys.prefix != sys.base_prefix and executable.startswith(os.path.realpath(sys.prefix) + "/"):
        return os.path.realpath(os.path.join(sys.base_prefix, "bin", "python" + version))
    return executable


def existing(paths: "list[str]") -> "list[str]":
    return sorted({os.path.realpath(path) for path in paths if os.path.isdir(path)})


def describe() -> str:
    import json
    import sysconfig

    # Never a whole prefix, which may be `~/.local`, and not `sys.path`, where an editable install
    # may have put a whole project.
    libraries = [os.path.join(sys.base_prefix, name) for name in ("lib", sys.platlibdir)]
    in_venv = sys.prefix != sys.base_prefix
    packages = [sysconfig.get_path(name) for name in ("purelib", "platlib") if in_venv]
    found = {
        "executable": base_executable(sysconfig.get_config_var("LDVERSION")),
        "library_dirs": existing(libraries),
        "site_dirs": existing(packages),
    }
    return json.dumps(found)


modules = [file.path for file in os.scandir(sys.argv[1] + "/guest") if file.name.endswith(".py")]
modules.sort(key=os.path.getsize)
children = [compile_in_a_child(modules[half::2]) for half in (0, 1)]
print(describe())
for child in children:
    os.waitpid(child, 0)
