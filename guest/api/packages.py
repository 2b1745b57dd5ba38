"""The packages that the user installed, which may change while the session lives."""

import importlib
import os
import site
import sys
from importlib.machinery import SourceFileLoader

from ..folders import grants

STANDARD_LIBRARY = os.path.dirname(os.__file__)
# An installation has this folder if the image has no bytecode for its standard library.
STANDARD_BYTECODE = ".standard-bytecode"
_read_for_import = SourceFileLoader.get_data


def _glibc_minor() -> int | None:
    try:
        return int((os.confstr("CS_GNU_LIBC_VERSION") or "").split(".")[1])
    except (OSError, ValueError, IndexError):
        return None


def platform() -> dict[str, object]:
    """Describes this interpreter, for choosing wheels. `tag` names its folder in `/packages`."""
    machine, glibc_minor = os.uname().machine, _glibc_minor()
    libc = "gnu" if glibc_minor else "musl"
    return {
        "tag": f"{sys.implementation.cache_tag}{sys.abiflags}-{machine}-{libc}",
        "python": ".".join(map(str, sys.version_info[:3])),
        "machine": machine,
        "glibc_minor": glibc_minor,
    }


def _replace(paths: list[str], old: str, new: str) -> list[str]:
    """Replaces `old` with `new` in a search path, or appends `new` if code has removed `old`."""
    return [new if path == old else path for path in paths] if old in paths else [*paths, new]


def _read_pointer(path: str) -> str:
    """Reads a link or, from a host on which links take a privilege, a file with its target."""
    if not (grants.is_on_windows and os.path.isfile(path)):
        return os.readlink(path)
    with open(path) as file:
        return file.read()


def _find_standard_bytecode_in(folder: str) -> None:
    def get_data(loader: SourceFileLoader, path: str) -> bytes:
        try:
            return _read_for_import(loader, path)
        except FileNotFoundError:
            if not (path.endswith(".pyc") and grants.is_within(path, STANDARD_LIBRARY)):
                raise
        return _read_for_import(loader, folder + path.removeprefix(STANDARD_LIBRARY))

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign, assignment]


class _Packages:
    def open(self) -> None:
        self._link = self._installation = f"/packages/{platform()['tag']}"
        own_code, *environments = os.environ["PYTHONPATH"].split(":")
        for directory in environments:
            site.addsitedir(directory)
        # Installed packages take precedence over the interpreter's own, also in subprocesses.
        sys.path.insert(sys.path.index(own_code) + 1, self._link)
        os.environ["PYTHONPATH"] = ":".join([own_code, self._link, *environments])

    def refresh(self) -> None:
        """Points the search paths at the current installation, if it has changed.

        They name the link's target and not the link, so that a package which imports its submodules
        later gets those of its own version.
        """
        try:
            new = os.path.join("/packages", _read_pointer(self._link))
        except OSError:
            return
        if new == self._installation:
            return
        old, self._installation = self._installation, new
        sys.path[:] = _replace(sys.path, old, new)
        inherited = [path for path in os.environ.get("PYTHONPATH", "").split(":") if path]
        os.environ["PYTHONPATH"] = ":".join(_replace(inherited, old, new))
        if os.path.isdir(folder := f"{new}/{STANDARD_BYTECODE}"):
            _find_standard_bytecode_in(folder)
        site.addsitedir(new)
        importlib.invalidate_caches()


packages = _Packages()
