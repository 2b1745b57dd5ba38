"""Runs on the host and prints where this interpreter's own files are. Argument: the guest."""

import compileall
import json
import os
import sys
import sysconfig

if sys.hexversion < 0x030A0000:
    sys.exit("Python " + sys.version.split()[0] + " is too old")


def base_executable() -> str:
    """A virtual environment's `python` is a link to, or a copy of, another."""
    executable = os.path.realpath(sys.executable)
    if sys.prefix != sys.base_prefix and executable.startswith(os.path.realpath(sys.prefix) + "/"):
        name = "python" + sysconfig.get_config_var("LDVERSION")
        return os.path.realpath(os.path.join(sys.base_prefix, "bin", name))
    return executable


def existing(paths: "list[str]") -> "list[str]":
    return sorted({os.path.realpath(path) for path in paths if os.path.isdir(path)})


# Never a whole prefix, which may be `~/.local`, and not `sys.path`, where an editable install
# may have put a whole project.
libraries = [os.path.join(sys.base_prefix, name) for name in ("lib", sys.platlibdir)]
in_venv = sys.prefix != sys.base_prefix
packages = [sysconfig.get_path(name) for name in ("purelib", "platlib") if in_venv]
found = {
    "executable": base_executable(),
    "library_dirs": existing(libraries),
    "site_dirs": existing(packages),
}
os.umask(0o022)
compileall.compile_dir(sys.argv[1], ddir="/ipc", quiet=2)
print(json.dumps(found))
