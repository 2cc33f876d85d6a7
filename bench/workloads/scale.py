"""Walks of very many objects, and reads of a very large one."""

import os
import random
from pathlib import Path

from compared_tools import ComparedTool, Feedline, Rclone
from harness.bucket import Bucket
from harness.data import MIB
from results import check_equal, timed
from workloads.context import WorkloadContext

COUNTS = (100_000, 1_000_000)
FILES_PER_FOLDER_BY_SHAPE = {"tree": 1000, "folder": 0}
RESTART = "Tree of 1,000,000, start to first read after a restart (s)"
HUGE_BYTES = 100 << 30
HUGE = "100 GiB object, mount and 100 scattered reads (s)"


def scale(context: WorkloadContext) -> None:
    (context.buckets / "huge").mkdir(parents=True)
    with (context.buckets / "huge/sparse").open("wb") as file:
        file.truncate(HUGE_BYTES)
    with Bucket(context.buckets) as bucket:
        for shape, per_folder in FILES_PER_FOLDER_BY_SHAPE.items():
            for count in COUNTS:
                bucket.generate(f"{shape}/{count}/", count, per_folder)
                peers = [Rclone] if (shape, count) == ("tree", COUNTS[-1]) else []
                for tool_class in context.turns(Feedline, *peers):
                    with context.fresh_tool(tool_class, bucket) as tool:
                        _walk(context, tool, shape, count)
        for tool_class in context.turns(Feedline):
            with context.fresh_tool(tool_class, bucket) as tool:
                _read_huge(context, tool)

    results = context.results
    walk, memory = _measure_names("tree", COUNTS[-1])
    results.add_target(
        "Tree of 1,000,000, speed against rclone",
        results.ratio((walk, "rclone"), (walk, "Feedline")),
        at_least=5,
    )
    results.add_target(memory, results.maximum(memory), at_most=400)
    results.add_target(RESTART, results.median(RESTART), at_most=2)
    for shape in FILES_PER_FOLDER_BY_SHAPE:
        for what, few, many in zip(
            ("time", "memory"), *(_measure_names(shape, count) for count in COUNTS), strict=True
        ):
            growth = results.ratio((many, "Feedline"), (few, "Feedline"))
            results.add_target(
                f"{shape.title()}, growth of {what} with ten times the objects", growth, at_most=10
            )


def _measure_names(shape: str, count: int) -> tuple[str, str]:
    return f"{shape.title()} of {count:,}, walk (s)", f"{shape.title()} of {count:,}, peak memory (MiB)"


def _walk(context: WorkloadContext, tool: ComparedTool, shape: str, count: int) -> None:
    def walk() -> tuple[int, Path]:
        tool.open(f"{shape}/{count}", large_files=False)
        found, last = 0, tool.folder
        for folder, _, names in os.walk(tool.folder):
            found += len(names)
            last = Path(folder, names[-1]) if names else last
        return found, last

    def read_after_restart() -> bytes:
        tool.open(f"{shape}/{count}", large_files=False)
        return last.read_bytes()

    time_name, memory_name = _measure_names(shape, count)
    seconds, (found, last) = timed(walk)
    check_equal(found, count, tool.name)
    context.results.add(time_name, tool.name, seconds)
    if isinstance(tool, Feedline):
        context.results.add(memory_name, tool.name, tool.daemon.peak_memory_mib())
        if (shape, count) == ("tree", COUNTS[-1]):
            tool.daemon.run("stop")
            seconds, data = timed(read_after_restart)
            check_equal(data, b"x", tool.name)
            context.results.add(RESTART, tool.name, seconds)


def _read_huge(context: WorkloadContext, tool: ComparedTool) -> None:
    def read() -> None:
        tool.open("huge", large_files=True)
        with (tool.folder / "sparse").open("rb") as file:
            for offset in random.Random(4).sample(range(0, HUGE_BYTES, MIB), 100):
                check_equal(os.pread(file.fileno(), 4096, offset), bytes(4096), tool.name)

    context.results.add(HUGE, tool.name, timed(read)[0])
    if isinstance(tool, Feedline):
        context.results.add("100 GiB object, peak memory (MiB)", tool.name, tool.daemon.peak_memory_mib())
