"""A DataLoader over a dataset that is ten times the cache, and loading a model into tensors."""

import json
import os
import subprocess
import sys

from compared_tools import Feedline
from harness.bucket import Bucket
from harness.data import write_samples, write_weights
from harness.programs import BIN, REPOSITORY
from harness.readers import read_sequentially
from results import check_equal
from workloads.context import MAX_MEMORY_MIB, WorkloadContext, sync_and_pause
from workloads.images import FOLDERS, PER_FOLDER
from workloads.weights import MEGABYTES, SHARDS, TENSOR_BYTES, TENSORS

LOADER = "Images by a DataLoader, with a cache of a tenth (files/s)"
MEMORY = "Images by a DataLoader, peak memory (MiB)"
LOADING = "Cold weights into tensors (MB/s)"

DIRECT = "direct GETs"
WITHOUT_PREFETCH = "Feedline without prefetch"
STREAMER = "Run:ai streamer"

JOB_VARIABLES = {
    "PYTHONPATH": os.pathsep.join(
        str(REPOSITORY / name) for name in ("bench", "python", ".envs/peers/python")
    ),
    "FEEDLINE_BIN": str(BIN),
}


def prefetch(context: WorkloadContext) -> None:
    checksums = write_samples(context.buckets / "data/images", FOLDERS, PER_FOLDER)
    size = sum((context.buckets / "data/images" / name).stat().st_size for name in checksums)
    os.sync()
    with Bucket(context.buckets) as bucket:
        for label, method in [
            ("Feedline", "prefetch"),
            (WITHOUT_PREFETCH, "mount"),
            (DIRECT, "direct"),
        ] * context.runs:
            # The slow methods stop after a tenth of the epoch.
            count = len(checksums) // (1 if method == "prefetch" else 10)
            with context.fresh_tool(Feedline, bucket) as tool:
                tool.daemon.configure(cache_size=str(size // 10))
                seconds, found = _job(tool, "epoch", method, str(count))
                check_equal(found, {name: checksums[name] for name in found}, label)
                context.results.add(LOADER, label, len(found) / seconds)
                if method == "prefetch":
                    context.results.add(MEMORY, label, tool.daemon.peak_memory_mib())
    context.results.add_target(
        "Images with prefetch, against direct GETs", context.results.ratio_to(LOADER, DIRECT), at_least=10
    )
    context.results.add_target(MEMORY, context.results.maximum(MEMORY), at_most=MAX_MEMORY_MIB)


def tensors(context: WorkloadContext) -> None:
    shards = [context.buckets / "data/weights" / name for name in SHARDS]
    for path in shards:
        write_weights(path, TENSORS, TENSOR_BYTES)
    os.sync()
    with Bucket(context.buckets) as bucket:
        expected = None
        for label, method in [("Feedline", "mount"), (STREAMER, "streamer")] * context.runs:
            read_sequentially(shards)  # Bring the bucket's files into the page cache.
            with context.fresh_tool(Feedline, bucket) as tool:
                expected = expected or _job(tool, "model", "local", *map(str, shards))[1]
                sync_and_pause()
                seconds, found = _job(tool, "model", method, *SHARDS)
                check_equal(found, expected, label)
                context.results.add(LOADING, label, MEGABYTES / seconds)
    context.results.add_target(
        "Cold weights into tensors, against Run:ai's streamer",
        context.results.ratio_to(LOADING, STREAMER),
        at_least=1,
    )


def _job(tool: Feedline, *arguments: str) -> tuple[float, dict[str, int]]:
    command = [sys.executable, "-m", "harness.torch_jobs", str(tool.folder), *arguments]
    seconds, checksums = json.loads(
        subprocess.check_output(command, env={**tool.daemon.environment, **JOB_VARIABLES})
    )
    return seconds, checksums
