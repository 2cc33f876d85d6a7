"""Cold weights through a cache disk that is slower than the network."""

import os
from contextlib import nullcontext
from pathlib import Path

from compared_tools import Feedline
from harness.data import MIB
from harness.pattern import PatternObject, model_shards
from harness.ranks import load_in_turn, save
from harness.slow_disk import slow_disk
from results import timed
from workloads.context import LOCAL, WorkloadContext, sync_and_pause

RATE = "Weights, cold, {} cache disk (MB/s)"
RATIO = "Weights, cold, a cache disk of 100 MB/s against a fast one"
CACHED = "Weights, cold, {} cache disk, cached afterwards (%)"
DISK = "The slow disk, buffered writes (MB/s)"

SOURCE = "models/large"
DISK_BYTES_PER_SECOND = 100_000_000


def slow_cache_disk(context: WorkloadContext) -> None:
    if os.geteuid() != 0:
        print("  Skipped, since a loop device needs root")
        return
    shards = model_shards(2, context.scaled(1024) * MIB)
    with slow_disk(context.scratch, DISK_BYTES_PER_SECOND) as folder:
        seconds, _ = timed(lambda: save(folder, shards[0]))
        context.results.add(DISK, LOCAL, shards[0].size / 1e6 / seconds)
    with context.bucket() as bucket:
        bucket.add_pattern_objects(SOURCE, shards)
        for tool_class in context.turns(Feedline):
            for speed in ("fast", "slow"):
                disk = slow_disk(context.scratch, DISK_BYTES_PER_SECOND) if speed == "slow" else nullcontext()
                with disk as root, context.fresh_tool(tool_class, bucket) as tool:
                    _measure(context, tool, root or tool.scratch, shards, speed)
    ratio = context.results.add_ratio(RATIO, RATE.format("slow"), RATE.format("fast"))
    context.results.add_target(RATIO, ratio, at_least=0.9)


def _measure(
    context: WorkloadContext, tool: Feedline, disk: Path, shards: list[PatternObject], speed: str
) -> None:
    size = sum(shard.size for shard in shards)
    tool.daemon.configure(cache_dir=str(disk / "cache"))
    sync_and_pause()
    opening, _ = timed(lambda: tool.open(SOURCE, large_files=True))
    reading, _ = timed(lambda: load_in_turn(tool.folder, shards))
    context.results.add(RATE.format(speed), tool.name, size / 1e6 / (opening + reading))
    tool.daemon.wait_until_idle()
    context.results.add(CACHED.format(speed), tool.name, 100 * tool.daemon.cached_bytes() / size)
