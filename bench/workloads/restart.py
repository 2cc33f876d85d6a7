"""How long a reader waits at `feedline restart`, when the cache holds very many objects."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compared_tools import Feedline
from harness.data import MIB
from harness.pattern import PAGE, PatternObject
from harness.ranks import Ranks, read_from
from results import timed
from workloads.context import WorkloadContext

PAUSE = "Restart with a full cache, pause of a reader (s)"
MISSES = "Restart with a full cache, reads that went to the bucket (%)"
FILLING = "Restart with a full cache, filling it (s)"

SOURCE = "data/all"
OBJECTS = 1_000_000
PER_FOLDER = 1000
SMALL_BYTES = 500

# Only the short last chunk of a large object is read, so that 200,000 of them take under 1 GB. They are too
# large to count as a dataset's samples, which would be prefetched whole.
LARGE_BYTES = 20 * MIB + PAGE

FILLING_PROCESSES = 4
SECONDS_BETWEEN_READS = 0.005

# The reader goes on for this long after `restart` has returned, in case the new worker stalls it later.
SECONDS_AFTER_RESTART = 2


def restart(context: WorkloadContext) -> None:
    count = context.scaled(OBJECTS)
    large = [PatternObject(f"clips/{n // PER_FOLDER:04}/{n:07}.mp4", LARGE_BYTES) for n in range(count // 5)]
    small = [
        PatternObject(f"labels/{n // PER_FOLDER:04}/{n:07}.json", SMALL_BYTES)
        for n in range(count - len(large))
    ]
    results = context.results
    # No request to the bucket is measured, and one without a delay fills the cache sooner.
    with context.bucket("0ms", "10GB") as bucket, Ranks(FILLING_PROCESSES) as ranks:
        bucket.add_pattern_objects(SOURCE, large + small)
        for tool_class in dict.fromkeys(context.turns(Feedline)):
            with context.fresh_tool(tool_class, bucket) as tool:
                results.add(FILLING, tool.name, timed(lambda: _fill(tool, ranks, large))[0])
                for run in range(context.runs):
                    # Otherwise the kernel would answer some of the reads.
                    tool.daemon.run("unmount", tool.folder)
                    _mount(tool)
                    bucket.counts()
                    waits = _read_through_restart(tool, iter(random.Random(run).sample(large + small, count)))
                    results.add(PAUSE, tool.name, max(waits))
                    # A worker that answered sooner by fetching again would show here.
                    results.add(MISSES, tool.name, 100 * bucket.counts().gets / len(waits))
    results.add_target(PAUSE, results.median(PAUSE), at_most=0.3)


def _mount(tool: Feedline) -> None:
    tool.mount(f"s3://{SOURCE}", "--ttl", "never")


def _fill(tool: Feedline, ranks: Ranks, large: list[PatternObject]) -> None:
    _mount(tool)
    tool.daemon.run("preload", tool.folder / "labels")
    tool.bucket.counts()
    for folder in (large[first : first + PER_FOLDER] for first in range(0, len(large), PER_FOLDER)):
        shares = [folder[first::FILLING_PROCESSES] for first in range(FILLING_PROCESSES)]
        ranks.each(_read_last_chunks, tool.folder, shares)
        if tool.bucket.counts().bytes > 10 * PAGE * len(folder):
            raise SystemExit(f"{tool.name} fetches far more than the last chunks, and would fill the disk")
    tool.daemon.wait_until_idle()


def _read_last_chunks(folder: Path, files: list[PatternObject]) -> None:
    for file in files:
        read_from(folder, file, file.size // MIB * MIB)


def _read_through_restart(tool: Feedline, files: Iterator[PatternObject]) -> list[float]:
    """The time of each read, of cached objects that are each read once."""

    def restart_and_wait() -> None:
        tool.daemon.run("restart")
        time.sleep(SECONDS_AFTER_RESTART)

    waits = []
    with ThreadPoolExecutor() as threads:
        restarting = threads.submit(restart_and_wait)
        for file in files:
            waits.append(timed(lambda: _read_last_chunks(tool.folder, [file]))[0])  # noqa: B023
            time.sleep(SECONDS_BETWEEN_READS)
            if restarting.done():
                break
        restarting.result()
    return waits
