"""A model's shards that eight ranks load or write, and a preload, in the scale model and at the real rates.

The scale model makes the bucket 20 times slower, so that two cores stand for 40, and multiplies the measured
rates by 20. Sizes are not scaled: round trips and ramps weigh as they do for a real model of the same size.
"""

from collections.abc import Callable

from compared_tools import ComparedTool, Feedline, Gcsfuse
from harness.bucket import Bucket
from harness.data import MIB
from harness.pattern import PatternObject, model_shards, samples
from harness.ranks import Ranks, check_stream, load, load_in_turn, read_from, save
from results import timed
from workloads.context import WorkloadContext
from workloads.images import FOLDERS, PER_FOLDER

SIDE_BY_SIDE = "Scale model, eight ranks load a shard each (GB/s)"
IN_TURN = "Scale model, one reader loads the shards in turn (GB/s)"
PRELOAD = "Scale model, preloading the images (files/s)"
CHECKPOINT = "Scale model, eight ranks write a checkpoint (GB/s)"
UNSCALED = "Eight ranks load a shard each (GB/s)"

SLOWDOWN = 20
RANKS = 8
SOURCE = "models/large"

# 16 GB in all, as 8 billion parameters take in bfloat16.
SHARD_MIB = 1907


def model_ranks(context: WorkloadContext) -> None:
    with Ranks(RANKS) as ranks:
        _load(context, SIDE_BY_SIDE, SLOWDOWN, lambda tool, shards: ranks.each(load, tool.folder, shards))
    context.results.add_target(SIDE_BY_SIDE, context.results.median(SIDE_BY_SIDE), at_least=10)


def model_reader(context: WorkloadContext) -> None:
    _load(context, IN_TURN, SLOWDOWN, lambda tool, shards: load_in_turn(tool.folder, shards))
    context.results.add_target(IN_TURN, context.results.median(IN_TURN), at_least=8)


def unscaled_ranks(context: WorkloadContext) -> None:
    with Ranks(RANKS) as ranks:
        _load(context, UNSCALED, 1, lambda tool, shards: ranks.each(load, tool.folder, shards))


def model_preload(context: WorkloadContext) -> None:
    files = samples(FOLDERS, context.scaled(PER_FOLDER))
    with _bucket(context, SLOWDOWN) as bucket:
        bucket.add_pattern_objects("images/all", files)
        for tool_class in context.turns(Feedline, others_once=True):
            with context.fresh_tool(tool_class, bucket) as tool:
                bucket.counts()
                seconds, _ = timed(lambda: tool.daemon.run("preload", "s3://images/all"))
                context.results.add(PRELOAD, tool.name, SLOWDOWN * len(files) / seconds)
                _add_details(context, PRELOAD, tool)
                tool.open("images/all", large_files=False)
                for file in files:
                    read_from(tool.folder, file)
                if fetched := bucket.counts().bytes // files[0].size:
                    raise SystemExit(f"{tool.name}'s preload has left out about {fetched} files")
    context.results.add_target(PRELOAD, context.results.median(PRELOAD), at_least=40_000)


def model_checkpoint(context: WorkloadContext) -> None:
    size = context.scaled(SHARD_MIB) * MIB
    shards = [PatternObject(f"__{rank}_0.distcp", size) for rank in range(RANKS)]
    with Ranks(RANKS) as ranks:
        for tool_class in context.turns(Feedline, others_once=True):
            with _bucket(context, SLOWDOWN) as bucket, context.fresh_tool(tool_class, bucket) as tool:
                bucket.add_pattern_objects("work", [PatternObject("README", 100)])
                tool.open_to_write("work/step-1000", write_back=False)
                seconds, _ = timed(lambda: ranks.each(save, tool.folder, shards))
                context.results.add(CHECKPOINT, tool.name, SLOWDOWN * RANKS * size / 1e9 / seconds)
                _add_details(context, CHECKPOINT, tool)
                bucket.set_network("0ms", "100GB")
                for shard in shards:
                    with bucket.stream(f"work/step-1000/{shard.name}") as stream:
                        check_stream(stream, shard)
    context.results.add_target(CHECKPOINT, context.results.median(CHECKPOINT), at_least=8)


def _bucket(context: WorkloadContext, slowdown: int) -> Bucket:
    return context.bucket(f"{20 * slowdown}ms", f"{80 // slowdown}MB")


def _load(
    context: WorkloadContext,
    measure: str,
    slowdown: int,
    read: Callable[[ComparedTool, list[PatternObject]], object],
) -> None:
    shards = model_shards(RANKS, context.scaled(SHARD_MIB) * MIB)
    gigabytes = sum(shard.size for shard in shards) / 1e9
    with _bucket(context, slowdown) as bucket:
        bucket.add_pattern_objects(SOURCE, shards)
        for tool_class in context.turns(Feedline, Gcsfuse, others_once=slowdown > 1):
            with context.fresh_tool(tool_class, bucket) as tool:
                bucket.counts()
                opening, _ = timed(lambda: tool.open(SOURCE, large_files=True))
                reading, _ = timed(lambda: read(tool, shards))
                context.results.add(measure, tool.name, slowdown * gigabytes / (opening + reading))
                _add_details(context, measure, tool)


def _add_details(context: WorkloadContext, measure: str, tool: ComparedTool) -> None:
    subject = measure.rpartition(" (")[0]
    context.results.add(f"{subject}, most requests in flight", tool.name, tool.bucket.counts().most_in_flight)
    if isinstance(tool, Feedline):
        context.results.add(f"{subject}, peak memory (MiB)", tool.name, tool.daemon.peak_memory_mib())
        context.results.add(f"{subject}, daemon's CPU (s)", tool.name, tool.daemon.processor_seconds())
