"""A model of two shards, read front to back, and mapped with its tensors in shuffled order."""

import os
from collections.abc import Callable
from pathlib import Path

from compared_tools import ComparedTool, Feedline
from harness.bucket import Bucket
from harness.data import MIB, write_weights
from harness.readers import read_mapped, read_sequentially
from results import check_equal, timed
from workloads.context import LOCAL, MAX_MEMORY_MIB, WorkloadContext

COLD = "Weights, cold (MB/s)"
MAPPED = "Weights, cold, mapped (MB/s)"
MAPPED_TIME = "Weights, cold, time mapped against time read"
WARM = "Weights, warm (MB/s)"
REMOUNTED = "Weights, first pass after a restart (MB/s)"
MEMORY = "Weights, peak memory (MiB)"

SOURCE = "models/large"
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
TENSORS = 128
TENSOR_BYTES = 8 * MIB
MEGABYTES = len(SHARDS) * TENSORS * TENSOR_BYTES / 1e6

type Reader = Callable[[list[Path]], int]


def weights(context: WorkloadContext) -> None:
    local = context.buckets / SOURCE
    tensors = context.scaled(TENSORS)
    megabytes = MEGABYTES * tensors / TENSORS
    for path in _shards(local):
        write_weights(path, tensors, TENSOR_BYTES)
    os.sync()
    results = context.results
    every_byte = read_sequentially(_shards(local), every_byte=True)

    def first_pass(tool: ComparedTool, read: Reader) -> float:
        # Reading the originals also brings the bucket's files into the page cache.
        expected = read(_shards(local))
        opening, _ = timed(lambda: tool.open(SOURCE, large_files=True))
        reading, found = timed(lambda: read(_shards(tool.folder)))
        check_equal(found, expected, tool.name)
        return megabytes / (opening + reading)

    def third_pass(folder: Path) -> float:
        check_equal(read_sequentially(_shards(folder), every_byte=True), every_byte, str(folder))
        return megabytes / timed(lambda: read_sequentially(_shards(folder)))[0]

    with Bucket(context.buckets) as bucket:
        for tool_class in context.turns(*context.tools):
            with context.fresh_tool(tool_class, bucket) as tool:
                results.add(COLD, tool_class.name, first_pass(tool, read_sequentially))
                results.add(WARM, tool_class.name, third_pass(tool.folder))
                if isinstance(tool, Feedline):
                    results.add(WARM, LOCAL, third_pass(local))
                    results.add(MEMORY, tool_class.name, tool.daemon.peak_memory_mib())
                    tool.daemon.run("stop")
                    results.add(REMOUNTED, tool_class.name, first_pass(tool, read_sequentially))
            with context.fresh_tool(tool_class, bucket) as tool:
                results.add(MAPPED, tool_class.name, first_pass(tool, read_mapped))
                if isinstance(tool, Feedline):
                    results.add(MEMORY, tool_class.name, tool.daemon.peak_memory_mib())

    results.add_target("Weights, cold, against s5cmd and a read", results.ratio_to(COLD, "s5cmd"), at_least=1)
    results.add_target(MAPPED_TIME, results.add_ratio(MAPPED_TIME, COLD, MAPPED), at_most=1.2)
    results.add_target("Weights, warm, against local disk", results.ratio_to(WARM, LOCAL), at_least=0.9)
    results.add_target(MEMORY, results.maximum(MEMORY), at_most=MAX_MEMORY_MIB)


def _shards(folder: Path) -> list[Path]:
    return [folder / name for name in SHARDS]
