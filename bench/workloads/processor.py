"""The processor time that the daemon takes from a job for cold reads, with and without TLS."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from zlib import crc32

from compared_tools import Feedline
from harness.data import MIB
from harness.pattern import PatternObject, model_shards, samples
from harness.ranks import load_in_turn
from harness.readers import Loader, walk
from results import check_equal
from workloads.context import WorkloadContext
from workloads.images import FOLDERS, PER_FOLDER

WEIGHTS = "CPU for cold weights{} (s/GiB)"
IMAGES = "CPU for a cold image{} (µs)"
OVER_TLS = ", over TLS"
SOURCE = "data/all"


def cpu_weights(context: WorkloadContext) -> None:
    shards = model_shards(2, context.scaled(1024) * MIB)
    gibibytes = sum(shard.size for shard in shards) / (1024 * MIB)
    _measure(context, WEIGHTS, shards, lambda folder: load_in_turn(folder, shards), gibibytes)
    _add_targets(context, WEIGHTS, plain=1.0, over_tls=1.6)


def cpu_images(context: WorkloadContext) -> None:
    files = samples(FOLDERS, context.scaled(PER_FOLDER))
    checksums = {file.name: crc32(file.piece(0, file.size)) for file in files}
    with closing(Loader()) as loader:

        def read(folder: Path) -> None:
            check_equal(loader.epoch(folder, walk(folder)), checksums, str(folder))

        _measure(context, IMAGES, files, read, len(files) / 1e6)
    _add_targets(context, IMAGES, plain=230, over_tls=300)


def _measure(
    context: WorkloadContext,
    measure: str,
    files: list[PatternObject],
    read: Callable[[Path], None],
    units: float,
) -> None:
    """Counts from the daemon's start until it has done what the reads have left for the background."""
    for transport in ("", OVER_TLS):
        name = measure.format(transport)
        with context.bucket() as bucket:
            bucket.add_pattern_objects(SOURCE, files)
            if transport == OVER_TLS:
                bucket.use_tls(context.scratch)
            for tool_class in context.turns(Feedline):
                with context.fresh_tool(tool_class, bucket) as tool:
                    tool.open(SOURCE, large_files=False)
                    read(tool.folder)
                    tool.daemon.wait_until_idle()
                    context.results.add(name, tool.name, tool.daemon.processor_seconds() / units)
                    # A daemon that cached less would have an easier job.
                    share = tool.daemon.cached_bytes() / sum(file.size for file in files)
                    context.results.add(f"{name.rpartition(' (')[0]}, cached (%)", tool.name, 100 * share)


def _add_targets(context: WorkloadContext, measure: str, plain: float, over_tls: float) -> None:
    for name, limit in ((measure.format(""), plain), (measure.format(OVER_TLS), over_tls)):
        context.results.add_target(name, context.results.median(name), at_most=limit)
