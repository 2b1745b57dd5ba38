"""The file calls that the broker makes for the code, and its rules for refusing them.

Each call pins its file or directory with an `O_PATH` descriptor, checks that descriptor's real
path, and then acts on the descriptor. So code gains nothing by changing a path or a link meanwhile.
"""

import errno
import os
import stat
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ..system import syscalls
from . import grants
from .grants import is_within
from .intents import Intents, is_recorded
from .plan_blocks import PlanBlocks
from .proc_files import ProcFiles

if TYPE_CHECKING:
    from .exceptions import Exceptions
if grants.is_on_windows:
    from . import windows

_Result = TypeVar("_Result")

_AT_FDCWD = -100
_NO_FOLLOW, _REMOVE_DIRECTORY, _FOLLOW_LINK = 0x100, 0x200, 0x400
_NO_REPLACE, _EXCHANGE = 1, 2
_MOST_LINKS = 8
# Paths that depend on who opens them, each with its equivalent under the caller's `/proc/PID`.
_CALLER_PATHS = {"/proc/self": "", "/proc/thread-self": "", "/dev/fd": "/fd"}
_CALLER_PATHS |= {"/dev/stdin": "/fd/0", "/dev/stdout": "/fd/1", "/dev/stderr": "/fd/2"}

_GRANTED = [folder["path"] for folder in grants.granted()]
# These paths are case-folded, since some file systems ignore case.
_PROTECTED = [path.casefold() for path in grants.mounts["protected"]]
_INNERMOST_FIRST = {it["path"].casefold(): it["write"] for it in grants.mounts["access"][::-1]}
_FIXED = _PROTECTED + list(_INNERMOST_FIRST)


class LeftToKernel(Exception):
    """Raised to let the kernel run the call. Landlock refuses it if it touches a granted folder."""


class Opened(NamedTuple):
    descriptor: int
    flags: int
    # Whether the host watches for the file to be closed.
    is_watched: bool = False


class Services(NamedTuple):
    """What the broker gives to every call."""

    # It is told each path that a call changes, for the audit.
    journal: Callable[[bytes], object]
    intents: Intents
    blocks: PlanBlocks
    exceptions: "Exceptions | None"
    # The folders whose calls the broker makes, each with a final slash.
    served: tuple[str, ...]
    proc: ProcFiles


class _Entry(NamedTuple):
    directory: int
    name: str
    path: str

    def exists(self) -> bool:
        return os.access(self.name, os.F_OK, dir_fd=self.directory, follow_symlinks=False)


def _link_to(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


def _is_granted(path: str) -> bool:
    return any(is_within(path, folder) for folder in _GRANTED)


def _is_nameless(pinned: int, real: str) -> bool:
    """Whether a file has no name at all, so that changing it leaves nothing to undo.

    Raises if it has lost the name that the code knew, but has another. That may be the host's kept
    version, which a descriptor from before the removal must not change.
    """
    if not (real.endswith(" (deleted)") and is_recorded(real)):
        return False
    found = os.fstat(pinned)
    if found.st_nlink and not (os.path.lexists(real) and os.path.samestat(os.lstat(real), found)):
        raise OSError(errno.EPERM, "it has been removed")
    return not found.st_nlink


def _check_not_read_only(path: str) -> None:
    if grants.is_gits_own(path):
        raise OSError(errno.EROFS, "git's own")
    folded = path.casefold()
    # Do not rely on the mount: a read-only mount inside a writable one disappears when the user
    # deletes its folder on the host.
    if not next((write for each, write in _INNERMOST_FIRST.items() if is_within(folded, each)), 1):
        raise OSError(errno.EROFS, "granted only for reading")


def _check_changeable(path: str) -> None:
    _check_not_read_only(path)
    if any(is_within(each, path.casefold()) for each in _FIXED):
        raise OSError(errno.EBUSY, "on the way to what must stay where it is")


class Call:
    """One intercepted system call of one thread."""

    def __init__(self, thread: int, services: Services) -> None:
        self._thread, self._process = thread, f"/proc/{thread}"
        self._journal, self._intents, self._blocks, self._exceptions, self._served, self._proc = (
            services
        )
        self._held: list[int] = []

    def close(self) -> None:
        for descriptor in self._held:
            os.close(descriptor)

    def _hold(self, descriptor: int) -> int:
        self._held.append(descriptor)
        return descriptor

    def _check_change(self, path: str) -> None:
        _check_changeable(path)
        self._check_outside_plans(path)
        if self._exceptions:
            self._exceptions.check_name(path)

    def _check_granted(self, pinned: int, real: str) -> None:
        if self._exceptions:
            self._exceptions.check_file(real, os.fstat(pinned))

    def _change_file(
        self, verb: bytes, pinned: int, real: str, change: Callable[[], _Result]
    ) -> _Result:
        if _is_nameless(pinned, real):
            return change()
        return self._intents.make(verb, (real,), change)

    def _check_outside_plans(self, path: str) -> None:
        if _is_granted(path):
            self._blocks.check_change(self._thread)

    def _text(self, address: int) -> str:
        try:
            text = self._proc.read_text(self._thread, address)
        except (OSError, OverflowError):
            raise LeftToKernel from None
        if not text:
            raise LeftToKernel
        return text

    def _path(self, directory: int, address: int) -> str:
        path = self._text(address)
        if not path.startswith("/"):
            is_here = directory & 0xFFFFFFFF == _AT_FDCWD & 0xFFFFFFFF
            start = "cwd" if is_here else f"fd/{directory & 0xFFFFFFFF}"
            return f"{self._process}/{start}/{path}"
        if path.startswith(("/proc/", "/dev/")):
            for own, meant in _CALLER_PATHS.items():
                if is_within(path, own):
                    return self._process + meant + path[len(own) :]
        return path

    def _pin(self, path: str, flags: int = 0) -> tuple[int, str]:
        """Returns an `O_PATH` descriptor for `path`, which allows no I/O, and its real path."""
        try:
            pinned = self._hold(os.open(path, os.O_PATH | flags))
            real = self._proc.path_of(pinned)
        except OSError as error:
            raise LeftToKernel from error
        if not (real + "/").startswith(self._served):
            raise LeftToKernel
        if grants.is_on_windows:
            windows.check_is_no_alias(real)
        return pinned, real

    def _pin_file(self, path: str, flags: int = 0) -> tuple[int, str]:
        pinned, real = self._pin(path, flags)
        if not stat.S_ISREG((found := os.fstat(pinned)).st_mode):
            raise LeftToKernel
        # A file system without a device, such as a virtual machine's share, may remember the size
        # from before the user's edit, and would cut the file short.
        if not os.major(found.st_dev):
            syscalls.refresh_status(pinned)
        return pinned, real

    def _entry(self, path: str) -> _Entry:
        parent, _, name = path.rstrip("/").rpartition("/")
        if name in ("", ".", ".."):
            raise LeftToKernel
        directory, real = self._pin(parent or "/", os.O_DIRECTORY)
        if grants.is_on_windows:
            windows.check_is_no_alias(f"{real}/{name}")
        return _Entry(directory, name + "/" * path.endswith("/"), f"{real}/{name}")

    def _new_entry(self, path: str) -> _Entry:
        entry = self._entry(path)
        if entry.exists():
            raise OSError(errno.EEXIST, "it exists")
        self._check_change(entry.path)
        return entry

    def _take_umask(self) -> None:
        status = os.read(self._hold(os.open(self._process + "/status", os.O_RDONLY)), 512)
        _, found, rest = status.partition(b"\nUmask:")
        if not found:
            raise OSError(errno.ESRCH, "the caller has been killed")
        os.umask(int(rest.split()[0], 8))

    def _record(self, path: str, existed: bool) -> None:
        if _is_granted(path):
            self._journal((b"=" if existed else b"+") + os.fsencode(path) + b"\0")

    def open(self, directory: int, address: int, flags: int, mode: int) -> Opened:
        path, flags, mode = self._path(directory, address), flags & 0x7FFFFFFF, mode & 0o777
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            pinned, real = self._pin(path, os.O_DIRECTORY)
            self._check_change(real + "/unnamed")
            self._take_umask()
            return Opened(self._hold(os.open(".", flags, mode, dir_fd=pinned)), flags)
        for _ in range(_MOST_LINKS):
            if not flags & os.O_CREAT or (os.path.exists(path) and not flags & os.O_EXCL):
                return self._open_existing(path, flags)
            try:
                return self._create(path, flags, mode)
            except FileExistsError:
                if flags & os.O_EXCL:
                    raise
            # The name exists after all. Either another process has just created it, or it is a
            # dangling link, whose target is the file to create.
            if os.path.islink(path) and not flags & os.O_NOFOLLOW:
                path = os.path.join(os.path.dirname(path), os.readlink(path))
        raise LeftToKernel

    def _open_existing(self, path: str, flags: int) -> Opened:
        pinned, real = self._pin_file(path, flags & os.O_NOFOLLOW)
        self._check_granted(pinned, real)

        def reopen() -> int:
            return self._hold(self._proc.reopen(pinned, flags & ~(os.O_NOFOLLOW | os.O_CREAT)))

        if not flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC):
            return Opened(reopen(), flags)
        self._check_change(real)
        opened = self._change_file(b"write", pinned, real, reopen)
        self._record(real, existed=True)
        return Opened(opened, flags, is_recorded(real))

    def _create(self, path: str, flags: int, mode: int) -> Opened:
        entry = self._new_entry(path)
        self._take_umask()
        create = partial(os.open, entry.name, flags | os.O_EXCL, mode, dir_fd=entry.directory)
        opened = self._hold(self._intents.make(b"create", (entry.path,), create))
        self._record(entry.path, existed=False)
        return Opened(opened, flags, is_recorded(entry.path))

    def truncate(self, address: int, length: int) -> None:
        pinned, real = self._pin_file(self._path(_AT_FDCWD, address))
        self._check_granted(pinned, real)
        self._check_change(real)
        self._change_file(b"write", pinned, real, partial(os.truncate, _link_to(pinned), length))
        self._record(real, existed=True)

    def make_directory(self, directory: int, address: int, mode: int) -> None:
        if self._blocks.take_event(path := self._path(directory, address)):
            return
        entry = self._new_entry(path)
        self._take_umask()
        create = partial(os.mkdir, entry.name, mode & 0o1777, dir_fd=entry.directory)
        self._intents.make(b"mkdir", (entry.path,), create)

    def remove(self, directory: int, address: int, flags: int) -> None:
        entry = self._entry(self._path(directory, address))
        self._check_change(entry.path)
        removal = os.rmdir if flags & _REMOVE_DIRECTORY else os.unlink
        remove = partial(removal, entry.name, dir_fd=entry.directory)
        self._intents.make(b"remove", (entry.path,), remove)
        if not flags & _REMOVE_DIRECTORY:
            self._record(entry.path, existed=True)

    def rename(self, old_in: int, old_at: int, new_in: int, new_at: int, flags: int) -> None:
        old, new = self._entry(self._path(old_in, old_at)), self._entry(self._path(new_in, new_at))
        if flags & 0xFFFFFFFF not in (0, _NO_REPLACE, _EXCHANGE):
            raise LeftToKernel
        self._check_change(old.path)
        self._check_change(new.path)
        replaces = new.exists()
        if replaces and flags & _NO_REPLACE:
            raise OSError(errno.EEXIST, "it exists")
        if self._exceptions:
            self._exceptions.check_move(old.path, new.path)
            if flags & _EXCHANGE:
                self._exceptions.check_move(new.path, old.path)
        names = (old.directory, os.fsencode(old.name), new.directory, os.fsencode(new.name))
        verb = b"exchange" if flags & _EXCHANGE else b"move"
        rename = partial(syscalls.call, "renameat2", *names, flags & 3)
        self._intents.make(verb, (old.path, new.path), rename)
        self._record(old.path, existed=True)
        self._record(new.path, replaces)

    def link(self, old_in: int, old_at: int, new_in: int, new_at: int, flags: int) -> None:
        following = 0 if flags & _FOLLOW_LINK else os.O_NOFOLLOW
        pinned, real = self._pin(self._path(old_in, old_at), following)
        new = self._new_entry(self._path(new_in, new_at))
        # The source must be writable too, since the new hard link would allow writing to it.
        self._check_change(real)
        self._check_granted(pinned, real)
        link = partial(os.link, _link_to(pinned), new.name, dst_dir_fd=new.directory)
        if _is_nameless(pinned, real):
            self._intents.make(b"create", (new.path,), link)
        else:
            self._intents.make(b"link", (real, new.path), link)
        self._record(new.path, existed=False)

    def symlink(self, target_at: int, directory: int, address: int) -> None:
        entry = self._new_entry(self._path(directory, address))
        create = partial(os.symlink, self._text(target_at), entry.name, dir_fd=entry.directory)
        self._intents.make(b"symlink", (entry.path,), create)
        self._record(entry.path, existed=False)

    def change_mode(self, directory: int, address: int | None, mode: int, flags: int) -> None:
        """Changes a mode. Landlock does not control modes, so this is never left to the kernel."""
        try:
            own = f"{self._process}/fd/{directory & 0xFFFFFFFF}"
            path = own if address is None else self._path(directory, address)
        except LeftToKernel:
            raise OSError(errno.ENOENT, "no path") from None
        pinned = self._hold(os.open(path, os.O_PATH | (os.O_NOFOLLOW if flags & _NO_FOLLOW else 0)))
        real, kind = self._proc.path_of(pinned), stat.S_IFMT(os.fstat(pinned).st_mode)
        if grants.is_on_windows:
            windows.check_is_no_alias(real)
        _check_not_read_only(real)
        self._check_outside_plans(real)
        if kind == stat.S_IFLNK:
            raise OSError(errno.ENOTSUP, "a link has no mode")
        # A set-ID program would run as the user for anybody who starts it on the host.
        sets_id = mode & (stat.S_ISUID | stat.S_ISGID) and kind != stat.S_IFDIR
        is_special = kind not in (stat.S_IFREG, stat.S_IFDIR) and _is_granted(real)
        # A mode in `/proc` applies to the whole machine, and user 0 can change it without
        # capabilities.
        if sets_id or is_special or is_within(real, "/proc"):
            raise OSError(errno.EPERM, "it would reach the host")
        if self._exceptions and _is_granted(real):
            self._check_granted(pinned, real)
            self._exceptions.check_mode(real, mode)
        change = partial(os.chmod, _link_to(pinned), mode & 0o7777)
        self._change_file(b"alter", pinned, real, change)

    def change_details(self, directory: int, address: int, flags: int = 0) -> None:
        """Times, owners and attributes are left to the kernel, once the old ones are kept.

        An open plan's block refuses them. An `address` of 0 means the descriptor `directory`.
        """
        if self._blocks.may_refuse() or grants.mounts["recorded"]:
            own = f"{self._process}/fd/{directory & 0xFFFFFFFF}"
            path = self._path(directory, address) if address else own
            following = os.O_NOFOLLOW if address and flags & _NO_FOLLOW else 0
            pinned, real = self._pin(path, following)
            self._check_outside_plans(real)
            self._change_file(b"alter", pinned, real, lambda: None)
        raise LeftToKernel


_CREATE = os.O_CREAT | os.O_WRONLY | os.O_TRUNC

# The handler for each system call, which is given the call's six arguments.
CALLS: dict[str, Callable[[Call, list[int]], Opened | None]] = {
    "openat": lambda call, given: call.open(*given[:4]),
    "open": lambda call, given: call.open(_AT_FDCWD, *given[:3]),
    "creat": lambda call, given: call.open(_AT_FDCWD, given[0], _CREATE, given[1]),
    "truncate": lambda call, given: call.truncate(*given[:2]),
    "mkdirat": lambda call, given: call.make_directory(*given[:3]),
    "mkdir": lambda call, given: call.make_directory(_AT_FDCWD, *given[:2]),
    "unlinkat": lambda call, given: call.remove(*given[:3]),
    "unlink": lambda call, given: call.remove(_AT_FDCWD, given[0], 0),
    "rmdir": lambda call, given: call.remove(_AT_FDCWD, given[0], _REMOVE_DIRECTORY),
    "renameat2": lambda call, given: call.rename(*given[:5]),
    "renameat": lambda call, given: call.rename(given[0], given[1], given[2], given[3], 0),
    "rename": lambda call, given: call.rename(_AT_FDCWD, given[0], _AT_FDCWD, given[1], 0),
    "linkat": lambda call, given: call.link(*given[:5]),
    "link": lambda call, given: call.link(_AT_FDCWD, given[0], _AT_FDCWD, given[1], 0),
    "symlinkat": lambda call, given: call.symlink(*given[:3]),
    "symlink": lambda call, given: call.symlink(given[0], _AT_FDCWD, given[1]),
    "fchmodat2": lambda call, given: call.change_mode(*given[:4]),
    "fchmodat": lambda call, given: call.change_mode(given[0], given[1], given[2], 0),
    "fchmod": lambda call, given: call.change_mode(given[0], None, given[1], 0),
    "chmod": lambda call, given: call.change_mode(_AT_FDCWD, given[0], given[1], 0),
    "utimensat": lambda call, given: call.change_details(given[0], given[1], given[3]),
    "futimesat": lambda call, given: call.change_details(given[0], given[1]),
    "fchownat": lambda call, given: call.change_details(given[0], given[1], given[4]),
    **dict.fromkeys(
        ("utime", "utimes", "chown", "removexattr"),
        lambda call, given: call.change_details(_AT_FDCWD, given[0]),
    ),
    **dict.fromkeys(
        ("lchown", "lremovexattr"),
        lambda call, given: call.change_details(_AT_FDCWD, given[0], _NO_FOLLOW),
    ),
    **dict.fromkeys(
        ("fchown", "fremovexattr"), lambda call, given: call.change_details(given[0], 0)
    ),
}
