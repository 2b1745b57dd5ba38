"""Gives the group access to the sandbox's files in `/projects`.

This is for runtimes where the sandbox's user and the host's user share only a group.
"""

import contextlib
import os
import stat


def share_with_group() -> None:
    for directory, subdirectories, files in os.walk("/projects"):
        for name in (*subdirectories, *files):
            with contextlib.suppress(OSError):
                path = os.path.join(directory, name)
                mode = os.lstat(path).st_mode
                shared = mode | (0o2770 if stat.S_ISDIR(mode) else 0o660)
                if shared != mode and not stat.S_ISLNK(mode):
                    os.chmod(path, stat.S_IMODE(shared))
