"""The interpreter's entry point: opens the channel, then serves runs until the host closes it."""

import os
import sys
from collections.abc import Callable

from .api import figures
from .api.calls import current_run
from .api.packages import packages, platform
from .channel import EXIT_CHANNEL_LOST, channel, decode
from .encoding import encode
from .folders import grants, listings
from .folders.plan_guard import plan_guard
from .interrupts import interrupts
from .libraries import LibraryFinder, after_import
from .loop.namespace import Namespace
from .loop.runner import Runner
from .loop.streams import Streams
from .loop.tracebacks import hide_frames_in_warnings
from .loop.workspace import Workspace
from .projects.group_access import share_with_group
from .projects.read_reports import read_reports
from .saved_tools.registry import saved_tools
from .system.cgroups import limits_in_force


def _adjust_libraries() -> None:
    sys.meta_path.insert(0, LibraryFinder())
    after_import("matplotlib.backend_bases", figures.show_in_the_reply)
    after_import("matplotlib.pyplot", figures.save_what_was_shown)
    after_import("os", listings.watch_os)
    after_import("glob", listings.watch_glob)
    after_import("pathlib", listings.watch_pathlib)


def serve(
    frames_out: int = 0, mark_end_of_output: Callable[[int], object] = lambda _: None
) -> None:
    """Serves runs for ever, reading frames from stdin and writing them to `frames_out`.

    Descriptors 1 and 2 carry what the code prints. `mark_end_of_output` is called with a run's
    number once that run has printed everything.
    """
    os.setpgid(0, 0)
    os.chdir("/workspace")
    interrupts.install()
    channel.open(os.dup(0), os.dup(frames_out))
    if frames_out:
        os.close(frames_out)
    streams = Streams()
    _adjust_libraries()
    packages.open()
    sys.argv[:] = [""]
    hide_frames_in_warnings()
    namespace = Namespace()
    runner = Runner(namespace)
    workspace = Workspace()
    greeting = encode(
        {"platform": platform(), "limits": limits_in_force(), "closed_folders": grants.closed()}
    )
    read_reports.install()
    if grants.is_on_windows:
        from .folders import windows

        windows.refuse_impossible_names()
    mark_end_of_output(0)
    channel.send(b"ready", 0, greeting)
    while True:
        command, number, payload = channel.next_command()
        if command == b"share":
            with read_reports.paused():
                share_with_group()
            channel.send(b"shared", 0, b"null")
            continue
        if command == b"preload":
            namespace.loop.start()
            continue
        if command == b"compile":
            from . import bytecode

            bytecode.send_missing(f"/packages/{decode(payload)}")
            continue
        request = decode(payload)
        if "servers" in request:
            namespace.set_servers(request["servers"])
        grants.users_grants = request.get("grants", [])
        packages.refresh()
        code = request["code"]
        if "workflow" in request:
            from .workflows import launch

            code = launch.prepare(code, request["workflow"], namespace)
        outcome = runner.run(code, number)
        try:
            streams.restore()
        except OSError:
            os._exit(EXIT_CHANNEL_LOST)
        interrupts.install()
        notes = plan_guard.end_run() + saved_tools.take_notes() + current_run.end()
        report = {
            "exit_code": outcome.exit_code,
            "error": outcome.error,
            "used_unknown_proxy": outcome.used_unknown_proxy,
            "notes": notes,
            "workspace": workspace.take_changes(),
        }
        mark_end_of_output(number)
        channel.end_run(number, encode(report))
