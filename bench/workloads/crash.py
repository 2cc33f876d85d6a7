"""How long a reader waits when the worker is killed, in a mount for which the kernel caches many inodes."""

import os
import signal

from compared_tools import Feedline
from harness.readers import walk
from results import check_equal, timed
from workloads.context import WorkloadContext

PAUSE = "Kill of the worker, pause of a reader (s)"
FILES = 100_000
KILLS = 20


def crash(context: WorkloadContext) -> None:
    with context.bucket() as bucket:
        bucket.generate("tree/all/", FILES, 1000)
        for tool_class in dict.fromkeys(context.turns(Feedline)):
            with context.fresh_tool(tool_class, bucket) as tool:
                tool.open("tree/all", large_files=False)
                for name in walk(tool.folder)[:: FILES // KILLS]:
                    os.kill(tool.daemon.status()["pid"], signal.SIGKILL)
                    seconds, data = timed((tool.folder / name).read_bytes)
                    check_equal(data, b"x", tool.name)
                    context.results.add(PAUSE, tool.name, seconds)
    context.results.add_target(
        f"Longest pause in {KILLS} kills (s)", context.results.maximum(PAUSE), at_most=2
    )
