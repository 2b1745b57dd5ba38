"""The interpreter's life: take the channel, then serve runs until the host leaves."""

import json
import os
import site
import sys

from .calls import take_never_sent
from .channel import channel
from .encoding import encode
from .interrupts import interrupts
from .namespace import Namespace
from .runner import Runner
from .streams import Streams


def serve(frames_out: int = 0) -> None:
    """Frames arrive on stdin and leave by `frames_out`; descriptors 1 and 2 are for output."""
    interrupts.install()
    channel.open(os.dup(0), os.dup(frames_out))
    if frames_out:
        os.close(frames_out)
    streams = Streams()
    for directory in os.environ.get("PYTHONPATH", "").split(":")[1:]:
        site.addsitedir(directory)
    sys.argv[:] = [""]
    namespace = Namespace()
    runner = Runner(namespace)
    channel.send(b"ready", 0, encode(sys.version.split()[0]))
    while True:
        _, number, payload = channel.next_command()
        order = json.loads(payload)
        if "servers" in order:
            namespace.set_servers(order["servers"])
        ending = runner.run(order["code"], number)
        streams.restore()
        interrupts.install()
        report = {"exit_code": ending.exit_code, "error": ending.error, "notes": take_never_sent()}
        channel.send(b"done", number, encode(report))
        channel.fail_waiters("the run that made this request has ended")
