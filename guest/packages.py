"""The packages that the user installed, which may change while the session lives."""

import importlib
import os
import site
import sys


def _glibc_minor() -> int | None:
    try:
        return int((os.confstr("CS_GNU_LIBC_VERSION") or "").split(".")[1])
    except (OSError, ValueError, IndexError):
        return None


def platform() -> dict[str, object]:
    """What a wheel has to fit. The tag names this interpreter's directory in `/packages`."""
    machine, glibc_minor = os.uname().machine, _glibc_minor()
    libc = "gnu" if glibc_minor else "musl"
    return {
        "tag": f"{sys.implementation.cache_tag}{sys.abiflags}-{machine}-{libc}",
        "python": ".".join(map(str, sys.version_info[:3])),
        "machine": machine,
        "glibc_minor": glibc_minor,
    }


class Packages:
    def __init__(self) -> None:
        self._link = f"/packages/{platform()['tag']}"
        self._installation: str | None = None
        own_code, *environments = os.environ["PYTHONPATH"].split(":")
        for directory in environments:
            site.addsitedir(directory)
        # Ahead of the interpreter's own packages, here and in subprocesses.
        sys.path.insert(sys.path.index(own_code) + 1, self._link)
        os.environ["PYTHONPATH"] = ":".join([own_code, self._link, *environments])

    def refresh(self) -> None:
        try:
            installation = os.readlink(self._link)
        except OSError:
            return
        if installation != self._installation:
            self._installation = installation
            site.addsitedir(self._link)
            importlib.invalidate_caches()
