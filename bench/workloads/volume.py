"""The data of the `images` and `weights` workloads, as sealed volumes."""

import os
import shutil
import statistics
from contextlib import closing
from functools import partial
from pathlib import Path

from compared_tools import Feedline, S5cmd
from harness.bucket import Bucket
from harness.daemon import Daemon
from harness.data import MIB, write_samples, write_weights
from harness.readers import Loader, read_sequentially
from results import check_equal, timed
from workloads.context import LOCAL, MAX_MEMORY_MIB, WorkloadContext, sync_and_pause
from workloads.images import FOLDERS, PER_FOLDER

DOWNLOAD = "Volume, Images to an empty machine (s)"
FIRST = "Volume, Images, first pass (files/s)"
WARM = "Volume, Images, warm (files/s)"
WEIGHTS = "Volume, Weights, first pass (MB/s)"
MOUNT = "Volume, mount of {} (s)"
MEMORY = "Volume, peak memory of sealing {} (MiB)"
STORE_FLAGS = ("--store", "s3://volumes")

MANY_FILES = 1_000_000
WARM_PASSES = 15


def volume(context: WorkloadContext) -> None:
    checksums = write_samples(context.buckets / "data/images", FOLDERS, PER_FOLDER)
    for shard in range(2):
        write_weights(context.buckets / f"data/weights/{shard}.safetensors", 64, 16 * MIB)
    (context.buckets / "volumes").mkdir()
    (context.buckets / "volumes/other").touch()
    with Bucket(context.buckets) as bucket, closing(Loader()) as loader:
        bucket.generate("data/many/", MANY_FILES, 1000)
        for name in ("images", "weights", "many"):
            with Daemon(context.scratch / name, bucket.environment) as creator:
                creator.run("volume", "create", name, f"s3://data/{name}", *STORE_FLAGS)
                context.results.add(MEMORY.format(name), "Feedline", creator.peak_memory_mib())
            context.results.add_target(
                MEMORY.format(name), context.results.maximum(MEMORY.format(name)), at_most=MAX_MEMORY_MIB
            )
        for tool_class in context.turns(Feedline, S5cmd):
            if tool_class is S5cmd:
                # Bring the bucket's files into the page cache.
                loader.epoch(context.buckets / "data/images", list(checksums), checksums=False)
                with context.fresh_tool(S5cmd, bucket) as copy:
                    sync_and_pause()
                    context.results.add(
                        DOWNLOAD, copy.name, timed(lambda: copy.open("data/images", large_files=False))[0]
                    )
            elif tool_class is Feedline:
                with context.fresh_tool(Feedline, bucket) as feedline:
                    _measure_images(context, feedline, loader, checksums)
                    _measure_other_volumes(context, feedline)
    results = context.results
    results.add_target(
        "Volume, Images, warm, against local disk", results.ratio_to(WARM, LOCAL), at_least=0.95
    )
    results.add_target(
        "Volume, arrival, against s5cmd",
        results.ratio((DOWNLOAD, S5cmd.name), (DOWNLOAD, "Feedline")),
        at_least=5,
    )
    for name in ("images", "weights", "many"):
        results.add_target(MOUNT.format(name), results.median(MOUNT.format(name)), at_most=0.3)


def _mount(context: WorkloadContext, feedline: Feedline, name: str) -> None:
    context.results.add(
        MOUNT.format(name), feedline.name, timed(lambda: feedline.mount(f"volume://{name}@1"))[0]
    )


def _measure_images(
    context: WorkloadContext, feedline: Feedline, loader: Loader, checksums: dict[str, int]
) -> None:
    names, local = list(checksums), context.buckets / "data/images"
    # Reading the packs once brings them into the bucket's page cache.
    feedline.daemon.run("volume", "verify", "images", *STORE_FLAGS)
    feedline.daemon.run("stop")
    shutil.rmtree(feedline.daemon.home)
    sync_and_pause()
    context.results.add(
        DOWNLOAD,
        feedline.name,
        timed(lambda: feedline.daemon.run("preload", "volume://images", *STORE_FLAGS))[0],
    )
    _mount(context, feedline, "images")
    _drop_page_cache([local / name for name in names])
    folders = {feedline.name: feedline.folder, LOCAL: local}
    for label, folder in folders.items():
        seconds, found = timed(partial(loader.epoch, folder, names))
        check_equal(found, checksums, label)
        context.results.add(FIRST, label, len(names) / seconds)
    # A pass takes only a quarter of a second, so the volume and the local disk alternate many times.
    passes = [
        {
            label: timed(partial(loader.epoch, folder, names, checksums=False))[0]
            for label, folder in folders.items()
        }
        for _ in range(WARM_PASSES)
    ]
    for label in folders:
        context.results.add(WARM, label, len(names) / statistics.median(one[label] for one in passes))
    feedline.daemon.run("unmount", feedline.folder)


def _measure_other_volumes(context: WorkloadContext, feedline: Feedline) -> None:
    for name in ("many", "weights"):
        feedline.daemon.run("preload", f"volume://{name}", *STORE_FLAGS)
        _mount(context, feedline, name)
        if name == "many":
            feedline.daemon.run("unmount", feedline.folder)
    shards = sorted((context.buckets / "data/weights").iterdir())
    _drop_page_cache(shards)
    found = []
    for label, paths in ((feedline.name, sorted(feedline.folder.iterdir())), (LOCAL, shards)):
        sync_and_pause()
        seconds, checksum = timed(partial(read_sequentially, paths))
        context.results.add(WEIGHTS, label, sum(path.stat().st_size for path in paths) / seconds / 1e6)
        found.append(checksum)
    check_equal(found[0], found[1], feedline.name)


def _drop_page_cache(paths: list[Path]) -> None:
    os.sync()
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
