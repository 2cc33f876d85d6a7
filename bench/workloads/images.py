"""A tree walk, and then shuffled passes over small files."""

import os
from contextlib import closing
from pathlib import Path

from compared_tools import ComparedTool, Feedline, ThirdPartyMount
from harness.bucket import Bucket
from harness.data import write_samples
from harness.readers import Loader, walk
from results import check_equal, timed
from workloads.context import LOCAL, MAX_MEMORY_MIB, WorkloadContext

COLD = "Images, cold (files/s)"
WARM = "Images, warm (files/s)"
REMOUNTED = "Images, first pass after a restart (files/s)"
MEMORY = "Images, peak memory (MiB)"

FOLDERS = 101
PER_FOLDER = 200


def images(context: WorkloadContext) -> None:
    datasets = {
        "all": write_samples(context.buckets / "images/all", FOLDERS, context.scaled(PER_FOLDER)),
        "tenth": write_samples(context.buckets / "images/tenth", FOLDERS, context.scaled(PER_FOLDER // 10)),
    }
    os.sync()
    with Bucket(context.buckets) as bucket, closing(Loader()) as loader:
        for tool_class in context.turns(*context.tools):
            # The other mounts would take minutes for the whole dataset.
            name = "tenth" if issubclass(tool_class, ThirdPartyMount) else "all"
            # Bring the bucket's files into the page cache.
            loader.epoch(context.buckets / "images" / name, list(datasets[name]), checksums=False)
            with context.fresh_tool(tool_class, bucket) as tool:
                _measure(context, tool, loader, f"images/{name}", datasets[name])
    results = context.results
    results.add_target(
        "Images, cold, against s5cmd and a read", results.ratio_to(COLD, "s5cmd"), at_least=1.5
    )
    results.add_target("Images, cold, against rclone", results.ratio_to(COLD, "rclone"), at_least=15)
    results.add_target("Images, warm, against local disk", results.ratio_to(WARM, LOCAL), at_least=0.5)
    results.add_target("Images, warm, against rclone", results.ratio_to(WARM, "rclone"), at_least=25)
    results.add_target(MEMORY, results.maximum(MEMORY), at_most=MAX_MEMORY_MIB)


def _measure(
    context: WorkloadContext, tool: ComparedTool, loader: Loader, source: str, checksums: dict[str, int]
) -> None:
    def first_pass() -> dict[str, int]:
        tool.open(source, large_files=False)
        return loader.epoch(tool.folder, walk(tool.folder))

    def rate_of_first_pass() -> float:
        seconds, found = timed(first_pass)
        check_equal(found, checksums, tool.name)
        return len(checksums) / seconds

    def rate_of_third_pass(folder: Path) -> float:
        check_equal(loader.epoch(folder, list(checksums)), checksums, tool.name)
        seconds, _ = timed(lambda: loader.epoch(folder, list(checksums), checksums=False))
        return len(checksums) / seconds

    context.results.add(COLD, tool.name, rate_of_first_pass())
    context.results.add(WARM, tool.name, rate_of_third_pass(tool.folder))
    if isinstance(tool, Feedline):
        context.results.add(WARM, LOCAL, rate_of_third_pass(context.buckets / source))
        context.results.add(MEMORY, tool.name, tool.daemon.peak_memory_mib())
        tool.daemon.run("stop")
        context.results.add(REMOUNTED, tool.name, rate_of_first_pass())
